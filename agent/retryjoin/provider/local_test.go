package provider

import (
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/miekg/dns"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

// savedForms returns text as editors and shells save it.
func savedForms(text string) []string {
	windows := "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	forms := []string{text, windows}
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		var encoded []byte
		for _, unit := range utf16.Encode([]rune(windows)) {
			encoded = order.AppendUint16(encoded, unit)
		}
		forms = append(forms, string(encoded))
	}
	return forms
}

func TestListsInEveryEncoding(t *testing.T) {
	const want = "127.0.0.1:8301 127.0.0.2:9 [::1]:9"
	for _, text := range []string{
		"[::1]:9 \"127.0.0.1\"\n# a comment\n127.0.0.2:9,\t999.0.0.1\n",
		"[\n" + `"[::1]:9", "127.0.0.1", "127.0.0.2:9", "999.0.0.1"]`,
	} {
		for _, saved := range savedForms(text) {
			finds(t, parse(t, "exec='"+play(t, "print "+strconv.Quote(saved))+"'"), want, "999.0.0.1")
			finds(t, parse(t, "provider=file path='"+tempFile(t, saved)+"'"), want, "999.0.0.1")
		}
	}
}

func TestFileIsReadAfresh(t *testing.T) {
	path := filepath.Join(t.TempDir(), "servers")
	source := parse(t, "provider=file path='"+path+"'")
	fails(t, source, retryjoin.ReasonSourceFailed, "servers")
	writeFile(t, path, "")
	fails(t, source, retryjoin.ReasonNoAddresses, "servers")
	writeFile(t, path, `["127.0.0.1", "127.0`)
	fails(t, source, retryjoin.ReasonSourceFailed, "JSON array")
	writeFile(t, path, "127.0.0.1")
	finds(t, source, "127.0.0.1:8301")
}

func TestExecFailures(t *testing.T) {
	found, failure := fails(t, parse(t, "exec='"+play(t, "fail")+"' password=CANARY1 -H 'Authorization: Bearer CANARY2'"),
		retryjoin.ReasonSourceFailed, "exit code 7", "eeee")
	if _, stderr, _ := strings.Cut(failure.Error(), "exit code 7: "); len(stderr) > 1024 || len(found.Addrs) > 0 {
		t.Errorf("%d bytes of stderr, and addresses %v", len(stderr), found.Addrs)
	}
	fails(t, parse(t, "exec='"+play(t, "flood")+"'"), retryjoin.ReasonSourceFailed, "more than 1048576 bytes")
	fails(t, parse(t, "exec=no-such-program-anywhere"), retryjoin.ReasonSourceFailed, "no-such-program-anywhere", "not found")
}

func TestHandOver(t *testing.T) {
	cloudmock.Isolate(t)
	record := filepath.Join(t.TempDir(), "record")
	playDiscover(t, "record "+record)
	for entry, want := range map[string]string{
		"provider=os auth_url=u tag_key='a b' tag_value=c== insecure=false password=" + canary: `addrs provider=os tag_key="a b" tag_value="c==" auth_url=u|` + canary + "|",
		"provider=os auth_url=u username=me":                                                   "addrs provider=os auth_url=u user_name=me||",
		"provider=os auth_url=u username=me user_name=you":                                     "addrs provider=os auth_url=u user_name=you||",
		"provider=softlayer username=me":                                                       "addrs provider=softlayer username=me||",
		"provider=mdns service=s timeout=5s":                                                   "addrs provider=mdns service=s timeout=4s||",
		"provider=scaleway token=CANARY":                                                       "addrs provider=scaleway token=CANARY||",
	} {
		source := parse(t, entry)
		finds(t, source, "127.0.0.1:8301 127.0.0.2:9")
		if got, _ := os.ReadFile(record); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if warned := len(source.Warnings()) > 0; warned != strings.Contains(want, "token=") {
			t.Errorf("%s: warnings %q", source, source.Warnings())
		}
	}
}

func TestHTTPList(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/", http.StatusFound)
		case "/page":
			fmt.Fprint(w, "<html>CANARY</html>")
		case "/huge":
			fmt.Fprint(w, strings.Repeat(" ", 2<<20))
		default:
			fmt.Fprint(w, "\ufeff"+`["::1", "127.0.0.1:9"]`)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	fails(t, parse(t, "provider=http url="+server.URL+"?sig=CANARY"), retryjoin.ReasonSourceFailed, "ca_file=")

	ca := tempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	entry := "provider=http ca_file='" + ca + "' url=" + server.URL
	finds(t, parse(t, entry+"/moved"), "127.0.0.1:9 [::1]:8301")
	fails(t, parse(t, entry+"/page"), retryjoin.ReasonSourceFailed, "JSON array")
	fails(t, parse(t, entry+"/huge"), retryjoin.ReasonSourceFailed, "larger than")
}

func TestSRV(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var zone []dns.RR
	for _, line := range []string{
		"_serf._tcp.dc.test. SRV 1 1 9301 a.dc.test.", "_serf._tcp.dc.test. SRV 2 1 9302 b.dc.test.",
		"_serf._tcp.dc.test. SRV 2 1 9303 gone.dc.test.", "a.dc.test. A 127.0.0.1", "a.dc.test. A 127.0.0.2", "b.dc.test. AAAA ::1",
	} {
		record, err := dns.NewRR(line)
		if err != nil {
			t.Fatal(err)
		}
		zone = append(zone, record)
	}
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		reply.Authoritative = true
		for _, record := range zone {
			if record.Header().Name == question.Name && record.Header().Rrtype == question.Qtype {
				reply.Answer = append(reply.Answer, record)
			}
		}
		if strings.Contains(question.Name, "broken") {
			reply.Rcode = dns.RcodeServerFailure
		}
		if !strings.Contains(question.Name, "silent") {
			_ = w.WriteMsg(reply)
		}
	})}
	go func() { _ = server.ActivateAndServe() }()
	defer conn.Close()

	entry := "provider=srv domain=dc.test nameserver=" + conn.LocalAddr().String()
	finds(t, parse(t, entry+" service=serf port=1"), "127.0.0.1:9301 127.0.0.2:9301 [::1]:9302", "gone.dc.test")
	fails(t, parse(t, entry+" service=serf proto=udp"), retryjoin.ReasonNoAddresses, "_serf._udp.dc.test")
	fails(t, parse(t, entry+" service=broken"), retryjoin.ReasonSourceFailed, conn.LocalAddr().String())
	fails(t, parse(t, entry+" service=silent timeout=100ms"), retryjoin.ReasonSourceFailed)
}
