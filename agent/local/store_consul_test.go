package local

import (
	"crypto/md5"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/muster/internal/datadir"
)

func TestConsulsRegistrationsAreTakenOverOnce(t *testing.T) {
	path := t.TempDir()
	withNode(t, Config{}, func(t *testing.T, n *node) {
		save := func(folder, id, text string) {
			n.must(os.MkdirAll(filepath.Join(path, folder), 0o700))
			n.must(os.WriteFile(filepath.Join(path, folder, fmt.Sprintf("%x", md5.Sum([]byte(id)))), []byte(text), 0o600))
		}
		check := func(id, service, kind string) {
			save("checks", id, fmt.Sprintf(`{"Check":{"CheckID":%q,"Name":"n","ServiceID":%q,"Status":"passing"},"ChkType":%s}`, id, service, kind))
		}
		n.must(os.WriteFile(filepath.Join(path, "checkpoint-signature"), nil, 0o600))
		save("services", "web", `{"Token":"t","Service":{"ID":"web","Service":"web","Port":80,"Proxy":{},"Connect":{}},"Source":"remote"}`)
		save("services", "proxy", `{"Service":{"Kind":"connect-proxy","ID":"proxy","Service":"proxy"}}`)
		save("services", "empty", "")
		save("services", "damaged", `{"Token":"sec`)
		check("ttl", "web", `{"CheckID":"","TTL":60000000000,"ProxyHTTP":"","Status":"passing"}`)
		check("docker", "web", `{"ScriptArgs":["true"],"DockerContainerID":"c","Interval":1000000000}`)
		check("script", "", `{"ScriptArgs":["true"],"Interval":1000000000}`)
		check("of-the-proxy", "proxy", `{"TTL":60000000000}`)
		check("_node_maintenance", "", "null")
		save("checks/state", "ttl", fmt.Sprintf(`{"CheckID":"ttl","Status":"warning","Expires":%d}`, time.Now().Unix()+20))

		dir, err := datadir.Open(path)
		n.must(err)
		defer dir.Close()
		n.stop()
		n.opts.Dir = dir
		n.boot(Config{})
		defer func() { n.stop() }()
		n.pass(19 * time.Second)
		n.want("web _node_maintenance=critical docker=critical script=critical ttl=warning")
		if checks := n.Checks(); checks["docker"].Type != "ttl" || !strings.Contains(checks["script"].Output, "disabled") || n.services["web"].def.Token != "t" {
			t.Errorf("got %+v and %+v", checks["docker"], checks["script"])
		}
		n.pass(time.Second)
		n.want("web _node_maintenance=critical docker=critical script=critical ttl=critical")

		n.must(os.RemoveAll(filepath.Join(path, "services")))
		n.boot(Config{})
		n.want("web _node_maintenance=critical docker=critical script=critical ttl=critical")

		n.must(n.RemoveService("web", anyone))
		n.must(n.RemoveCheck("script", anyone))
		// The machine has been back to Consul.
		save("services", "api", `{"Service":{"ID":"api","Service":"api"}}`)
		n.boot(Config{})
		n.want("api _node_maintenance=critical")
	})
}
