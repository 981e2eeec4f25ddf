//go:build outside && unix

package ui

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

const markup = `<img src=x onerror="console.log(1)"><b id=injected>&amp;`

func register(t *testing.T, client *api.Client, node, service, status, output string, tags ...string) {
	t.Helper()
	_, err := client.Catalog().Register(&api.CatalogRegistration{
		Node: node, Address: "127.0.0.9", Service: &api.AgentService{ID: service, Service: service, Port: 8080, Tags: tags},
		Check: &api.AgentCheck{CheckID: "service:" + service, Name: "HTTP on 8080", ServiceID: service, Status: status, Output: output},
	}, nil)
	must(t, err)
}

func TestCatalogIsLiveAndMarkupStaysText(t *testing.T) {
	t.Parallel()
	n := single(t, "retry_join = "+harness.List("exec=echo '<img/src=x>'"))
	client := n.API()
	b := visit(t, n, "/ui/")
	inert := func(texts ...string) {
		t.Helper()
		b.see(texts...)
		b.until("!document.querySelector('main img, #injected')")
	}
	inert("<img/src=x>")
	b.press("Services")
	b.see("consul")
	register(t, client, "web-1", "web", "passing", "HTTP GET /health: 200 OK", "v2", "public")
	register(t, client, "web-2", "web", "critical", "dial tcp 127.0.0.9:8080: connection refused", "v2")
	register(t, client, "web-1", "__proto__", "passing", "")
	register(t, client, "node"+markup, "a/../b?"+markup, "warning", "output"+markup, "tag"+markup)
	inert("1 of 2 instances healthy", "__proto__", "tag"+markup)
	b.inspect("services")
	b.press("web")
	b.see("connection refused", "127.0.0.9:8080")
	b.inspect("service")
	register(t, client, "web-2", "web", "passing", "back again")
	b.see("back again")
	b.press("Services")
	b.press("a/../b?" + markup)
	inert("output"+markup, "tag"+markup)
	b.press("node" + markup)
	inert("Datacenter", "output"+markup)
	b.inspect("node")
	_, err := client.Catalog().Deregister(&api.CatalogDeregistration{Node: "node" + markup}, nil)
	must(t, err)
	b.see("no such node")
}

func TestKeyEditor(t *testing.T) {
	t.Parallel()
	t.Run("chromium", testKeyEditor)
	t.Run("firefox", testKeyEditor)
}

func testKeyEditor(t *testing.T) {
	t.Parallel()
	n := single(t)
	b := visit(t, n, "/ui/#/kv")
	value := func(key string) string { return n.Value(url.PathEscape(key)) }
	stored := func(key, want string) {
		t.Helper()
		harness.Eventually(t, "the value of "+key, func() error {
			if got := value(key); got != want {
				return fmt.Errorf("it is %q, not %q", got, want)
			}
			return nil
		})
	}
	boxHolds := func(text string) {
		t.Helper()
		b.fieldHolds("#value", text)
	}
	create := func(key, text string) {
		t.Helper()
		b.open("/ui/#/kv")
		b.press("New key")
		b.fill("#name", key)
		b.fill("#value", text)
		b.press("Create")
	}
	for _, key := range []string{"..", "a/../b", "a//b/.", "50% ?#&+=;\\ü", markup, "app/port"} {
		create(key, "é "+key)
		b.see("Modify index")
		boxHolds("é " + key)
		stored(key, "é "+key)
	}
	create("app/port", "clobbered")
	b.see("already exists")
	b.press("Cancel")
	b.press("Drop it")
	b.press("app/")
	b.press("port")
	boxHolds("é app/port")

	// An untouched box follows the store. A touched one keeps its text and the focus.
	n.Put("app/port", "80")
	boxHolds("80")
	b.fill("#value", "mine")
	n.Put("app/port", "theirs")
	b.see("Someone changed this key", "theirs")
	b.until("document.activeElement.id === 'value'")
	b.inspect("conflict")
	b.press("Save")
	b.see("Not saved")
	stored("app/port", "theirs")
	b.press("app")
	b.see("unsaved")
	b.press("port")
	boxHolds("mine")
	b.press("Overwrite with mine")
	stored("app/port", "mine")
	b.seeNo("Someone changed")

	b.press("Delete")
	b.see("cannot be undone")
	b.key("Enter")
	b.seeNo("cannot be undone")
	b.until("document.activeElement.textContent === 'Delete'")
	b.press("Delete")
	b.see("cannot be undone")
	b.inspect("confirm")
	n.Put("app/port", "newer")
	b.press("Delete key")
	b.see("Not deleted")
	boxHolds("newer")
	b.press("Delete")
	b.press("Delete key")
	stored("app/port", "")
	b.see("There are no keys here")

	n.Put("dos?flags=18446744073709551615", "\ufeffa\r\nb\r\n")
	b.open("/ui/#/kv?key=dos")
	b.see("CRLF", "18446744073709551615")
	b.until("(e => (e.focus(), e.setSelectionRange(99, 99), true))(document.querySelector('#value'))")
	b.write("c\n")
	b.press("Save")
	stored("dos", "\ufeffa\r\nb\r\nc\r\n")
	harness.Contains(t, n.HTTP("GET", "/v1/kv/dos", "").Body, "18446744073709551615")

	for key, bytes := range map[string]string{"binary": "\xff\x00\x01", "mixed": "a\r\nb\n"} {
		n.Put(key, bytes)
		b.open("/ui/#/kv?key=" + key)
		b.see(fmt.Sprintf("% x", bytes), "Download")
		b.seeNo("Save")
	}
	b.open("/ui/#/kv")
	b.see(markup)
	b.inspect("folder")
	b.press("a/")
	b.press("Delete folder")
	b.see("2 keys")
	b.press("Delete folder")
	stored("a/../b", "")
	stored("..", "é ..")
}
