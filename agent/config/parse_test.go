package config

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/hashicorp/hcl/hcl/token"
)

func TestFormsGiveTheSameSettings(t *testing.T) {
	want := mustLoad(t, "-ui", "-http-port=448", "-node-meta=k:${v} e\u0301", "-retry-join=a.example", `-data-dir=C:\Consul\data`)
	const hclTail = ` node_meta { k = "${v} e\u0301" } data_dir = "C:\\Consul\\data"`
	const jsonTail = `, "node_meta": {"k": "${v} e\u0301"}, "data_dir": "C:\\Consul\\data"}`
	for name, text := range map[string]string{
		"one-line.hcl": `ui = true ports { http = 448 } retry_join = ["a.example"]` + hclTail,
		"quoted.hcl":   `"ui" = true, "ports" = { "http" = 448, }, "retry_join" = ["a.example",],` + hclTail,
		"octal.hcl":    `ui_config { enabled = true } ports = [{ http = 0700 }] retry_join = "a.example"` + hclTail,
		"hex.hcl":      "UI = \"true\" # one\nPorts { HTTP = 0x1c0 } // two\n/* three\n*/ retry_join =\n[\n\"a.example\" # four\n]" + hclTail,
		"repeated.hcl": `ui = false ui = true ports { http = 448.0 } ports { dns = 8600 } retry_join = [] retry_join = ["a.example"]` + hclTail,
		"heredoc.hcl":  hclTail + " ui = true ports { http = 448 } retry_join = <<-END\n  a.example\n  END",
		"plain.json":   `{"ui": true, "ports": {"http": 448}, "retry_join": ["a.example"]` + jsonTail,
		"packer.json":  `{"ui": true, "ports": [{"http": "448"}], "retry_join": ["a.example", null], "acl": null` + jsonTail,
		"json.hcl":     ` {"ui": true, "ports": {"http": 448}, "retry_join": ["a.example"]` + jsonTail,
	} {
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		for saving, content := range map[string]string{
			"clean":    text,
			"bom":      "\uFEFF" + crlf,
			"utf-16le": encodeUTF16("\uFEFF"+crlf, binary.LittleEndian),
			"utf-16be": encodeUTF16("\uFEFF"+text, binary.BigEndian),
			"no mark":  encodeUTF16(crlf, binary.LittleEndian),
		} {
			t.Run(name+"/"+saving, func(t *testing.T) {
				inDir(t, strings.ToUpper(name), content)
				equal(t, mustLoad(t, "-config-dir=."), want)
			})
		}
	}
}

func encodeUTF16(s string, order binary.AppendByteOrder) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestHeredocsReadAsInHCL1(t *testing.T) {
	for _, heredoc := range []string{
		"<<E\nE\n", "<<E\n a\n\nb\nE\n", "<<-E\n  a\n    b\n  E\n", "<<-E\n a\n    b\n  E\n", "<<-E\n\ta\n\n\tE\n",
	} {
		equal(t, any(heredocText(heredoc)), token.Token{Type: token.HEREDOC, Text: heredoc}.Value())
	}
}

// In the texts of these tables, § stands for a secret that the error must not show.
func testErrors(t *testing.T, file string, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		t.Run(fmt.Sprintf("%.40s", text), func(t *testing.T) {
			inDir(t, file, strings.ReplaceAll(text, "§", canary))
			_, _, err := Load(Flags{Paths: []string{file}}, testOptions())
			wantError(t, err, file+want)
		})
	}
}

func TestHCLSyntaxErrors(t *testing.T) {
	testErrors(t, "a.hcl", map[string]string{
		"ui = true\nencrypt =":                 ":2: a value is missing",
		"encrypt =\nui = true":                 ":1: a value is missing",
		"acl {\n enabled = }\n}":               ":2: a value is missing",
		"\nencrypt = §":                        ":2: text must be in double quotes",
		`encrypt = 12§==`:                      ":1: a value is missing",
		`encrypt "§"`:                          ":1: expected key = value",
		`acl { tokens "§" }`:                   ":1: expected key = value",
		"node_name = <<E \nx\nE":               ":1: a heredoc",
		`acl { tokens } }`:                     ":1: expected = or { after the key",
		`encrypt = '§'`:                        ":1: strings take double quotes",
		`encrypt = “§”`:                        ":1: replace the curly quotes",
		"encrypt\u00A0= \"§\"":                 ":1: there is a non-breaking",
		`encrypt: "§"`:                         ":1: unexpected colon",
		"encrypt = \"§\nui = true":             ":1: a string is not closed",
		`encrypt = "§\400"`:                    ":1: invalid string",
		"\nacl {\n tokens {\n }\n":             ":2: this { is never closed",
		"ui = true\n}":                         ":2: this } closes nothing",
		"retry_join = [\n\"a\"\n\"§\"]":        ":3: expected a comma",
		"services = [{\nname = \"a\"\n\"§\"}]": ":3: expected key = value",
		`retry_join = [§]`:                     ":1: expected a list item",
		"ui = true\n# caf\xE9":                 ":2: found a byte that is not valid UTF-8",

		"\ndata_dir = \"C:\\Consul\\data\"":       ":2: a single backslash",
		`data_dir = "C:\\Consul\"`:                ":1: a single backslash",
		`data_dir = "C:\temp\new"`:                ":1: data_dir holds a control character: a single backslash",
		`retry_join = ["exec=C:\tools\find.exe"]`: ":1: retry_join item 1 holds a control character",

		"a = " + strings.Repeat("[", 1<<20):  ":1: blocks and lists are nested deeper than the limit of 32",
		strings.Repeat("a ", 100) + "{}":     ":1: blocks and lists are nested deeper",
		strings.Repeat(" ", maxFileSize+1):   ": file is too large",
		strings.Repeat("nonsense = 1\n", 99): ":20: unknown key \"nonsense\"\nthere are more errors",
	})
}

func TestJSONSyntaxErrors(t *testing.T) {
	testErrors(t, "a.json", map[string]string{
		"{\n\"encrypt\": §}":                  ":2: invalid JSON: expected a key or a value",
		"{\n\"encrypt\": \"§\",\n}":           ":2: invalid JSON: remove the comma",
		"{\"ui\": true\n\"encrypt\": \"§\"}":  ":2: invalid JSON: expected a comma",
		"{\n// why\n}":                        ":2: invalid JSON: JSON has no comments",
		`{"encrypt": "§"`:                     ":1: invalid JSON: the text ends too soon",
		`{} {}`:                               ":1: invalid JSON: there is more text",
		`encrypt = "§"`:                       ":1: invalid JSON: it must begin with {",
		`["§"]`:                               ":1: the JSON must be one object",
		"{\n\"data_dir\": \"C:\\Consul\\d\"}": ":2: invalid JSON: a single backslash",
		`{"data_dir": "C:\temp"}`:             ":1: data_dir holds a control character",
		"{\n\n\"retry_jion\": []}":            `:3: unknown key "retry_jion"; did you mean "retry_join"?`,
		strings.Repeat(`{"a":`, 1<<16):        ":1: blocks and lists are nested deeper",
	})
}

func TestBadSettings(t *testing.T) {
	testErrors(t, "a.hcl", map[string]string{
		"\nbootstrap_expct = 3":          `:2: unknown key "bootstrap_expct"; did you mean "bootstrap_expect"?`,
		"ports {\n htp = 1 }":            `:2: unknown key "htp" in ports; did you mean "http"?`,
		`raft_multiplier = 1`:            `:1: unknown key "raft_multiplier"; did you mean "raft_multiplier" in the performance block?`,
		`acl { encrypt = "§" }`:          `:1: unknown key "encrypt" in acl; did you mean "encrypt", outside this block?`,
		"service {\ncheck { intrval=1}}": `:2: unknown key "intrval" in service.check; did you mean "interval"?`,

		`server = "§"`:                         ":1: server must be true or false",
		`encrypt = ["§"]`:                      ":1: encrypt must be a string, not a list",
		`acl { tokens = "§" }`:                 ":1: acl.tokens must be a block",
		`encrypt = "§!"`:                       ":1: encrypt is not valid base64",
		`encrypt = "§"`:                        ":1: encrypt has 9 bytes",
		`encrypt = "§" encrypt_file = "f"`:     ":1: encrypt_file cannot be combined",
		`retry_interval = 30`:                  ":1: retry_interval must be a duration with a unit",
		`ports { http = 99999999999999999999}`: ":1: ports.http must be a whole number from -1 to 65535",
		`ports { http = 1.5 }`:                 ":1: ports.http must be a whole number",
		`performance { raft_multiplier = 11 }`: ":1: performance.raft_multiplier must be a whole number from 0 to 10",
		`log_level = "loud"`:                   ":1: log_level must be trace",
		`acl { default_policy = "denny" }`:     ":1: acl.default_policy must be one of",
		`datacenter = "eu west"`:               ":1: datacenter must be",
		`node_id = "1"`:                        ":1: node_id must be a UUID",
		`node_meta { consul-x = "1" }`:         ":1: node_meta is invalid",
		`alt_domain = "service.consul"`:        ":1: alt_domain",
		`recursors = ["0.0.0.0"]`:              ":1: recursors item 1 must be",

		"\nbootstrap_expect = 3":                              ":2: bootstrap_expect needs server = true",
		`server = true bootstrap = true bootstrap_expect = 3`: ":1: bootstrap founds a cluster alone",

		"retry_join = [\n\"a\",\n\"provider=aws secret_access_key=§ tag_name=x\"]": ":3: retry_join item 2 is invalid:",
		"retry_join = [\"a\",\n\"secret_access_key=§\"]":                           ":2: retry_join item 2 is invalid:",
		`server = true ports { serf_wan = -1 } retry_join_wan = ["a"]`:             ":1: retry_join_wan needs the WAN pool",

		`bind_addr = "eth0"`:                                 `:1: bind_addr must be an IP address, not "eth0"; to select by interface`,
		`bind_addr = "10.0.0.0/8"`:                           `:1: bind_addr must be an IP address, not "10.0.0.0/8"; to select by network`,
		`bind_addr = "{{ GetPrivateIPs }}"`:                  ":1: bind_addr must be one address, but gives 2",
		`bind_addr = "{{ GetInterfaceIP \"ens5\" }}"`:        ":1: bind_addr has a template that matches no address; this machine has 10.0.0.5 (eth0)",
		`advertise_addr = "0.0.0.0"`:                         ":1: advertise_addr cannot be 0.0.0.0",
		`advertise_addr = "10.0.0.5" advertise_from = "ec2"`: ":1: advertise_from cannot be combined",
		`addresses { dns = "unix:///s" }`:                    ":1: addresses.dns must be an IP address",
		`ports { serf_lan = 8500 }`:                          ":1: ports.serf_lan clashes with ports.http",
		`ports { serf_lan = -1 }`:                            ":1: ports.serf_lan cannot be disabled",

		`verify_incoming = true`:                          ":1: verify_incoming needs ca_file",
		`verify_incoming = true ca_file = "ca"`:           ":1: verify_incoming needs cert_file",
		`tls { defaults { verify_outgoing = true } }`:     ":1: verify_outgoing needs ca_file",
		`cert_file = "c"`:                                 ":1: cert_file needs key_file",
		`ports { https = 8501 }`:                          ":1: ports.https needs cert_file",
		`tls_cipher_suites = "RC5"`:                       ":1: tls_cipher_suites has an unknown suite",
		`server = true auto_encrypt { tls = true }`:       ":1: auto_encrypt.tls is for clients",
		`auto_config { enabled = true intro_token = "§"}`: ":1: auto_config.enabled needs auto_config.ca_pin",
		`segment = "alpha"`:                               ":1: segment is not supported, and is not safe to ignore",
		`retry_join_ec2 { tag_key = "a" }`:                `:1: retry_join_ec2 is not supported, and is not safe to ignore: write retry_join = ["provider=aws`,
		`partition = "team"`:                              `:1: partition must be "default"`,
		`unix_sockets { mode = "rw" }`:                    ":1: unix_sockets.mode must be octal",
		`http_config { block_endpoints = ["v1/kv"] }`:     ":1: http_config.block_endpoints item 1 must be a path",
		`http_config { response_headers { A = "x\ny" } }`: ":1: http_config.response_headers has a character",

		`service { port = 80 }`:                                   ":1: service is invalid: Missing service name",
		`service { name = "a" namespace = "b" }`:                  `:1: service.namespace must be "default"`,
		"\ncheck { id = \"a\" args = [\"x\"] interval = \"1s\" }": ":2: script checks are disabled",
		`watches = [{ type = "key" args = ["x"] }]`:               ":1: watches item 1 is invalid: a key watch needs a key",
	})
}

func TestBadFlags(t *testing.T) {
	for arg, want := range map[string]string{
		"-http-port=" + canary:   "-http-port: ports.http must be a whole number",
		"-encrypt=" + canary:     "-encrypt: encrypt has 9 bytes",
		"-segment=alpha":         "-segment: segment is not supported",
		"-config-format=yaml":    `-config-format: must be "hcl" or "json"`,
		"-config-file=missing":   "missing: cannot be read",
		"-hcl=encrypt=" + canary: "-hcl #1:1: text must be in double quotes",
	} {
		_, _, err := Load(parseFlags(t, arg), testOptions())
		wantError(t, err, want)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(`server = true ports { http = 0x50 } retry_join = ["a", "provider=aws tag_key=k"] bind_addr = "{{ GetPrivateIP }}"`)
	f.Add("service { name = \"a\" check { ttl = \"1s\" notes = <<-E\n  x\n  E\n} tagged_addresses \"wan\" { port = 1 } }")
	f.Add(`{"acl": {"tokens": [{"default": "x"}]}, "watches": [{"type": "nodes", "args": ["x"]}], "limits": {"rpc_rate": 1e3}}`)
	f.Fuzz(func(t *testing.T, text string) {
		l := newOfflineLoader(testOptions())
		l.readInline("fuzz", text)
		err := l.resolve()
		if err == nil {
			equal(t, NeedsRestart(l.config, l.config), nil)
		} else if !strings.HasPrefix(err.Error(), "fuzz") {
			t.Errorf("the error has no position: %v", err)
		}
	})
}
