package integration

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
)

const joinByTag = "provider=aws tag_key=Role tag_value=server"

func joinEC2(t *testing.T, servers ...*harness.Node) (ec2 *cloudmock.EC2, env []string) {
	var instances []cloudmock.Instance
	for _, s := range servers {
		instances = append(instances, cloudmock.Instance{ID: "i-" + s.Name, PrivateIP: s.IP.String(), Tags: map[string]string{"Role": "server"}})
	}
	ec2 = cloudmock.NewEC2(t, instances...)
	return ec2, append(cloudmock.StaticAWSEnv(), ec2.Env()...)
}

// joinScript writes a shell script and returns the entry that runs it.
func joinScript(t *testing.T, body string) string {
	if runtime.GOOS == "windows" {
		t.Skip("the script needs a POSIX shell")
	}
	return fmt.Sprintf("exec=sh '%s'", harness.WriteFile(t, filepath.Join(t.TempDir(), "find.sh"), body))
}

// joinSavings returns text as editors and PowerShell save it.
func joinSavings(text string) map[string]string {
	savings := map[string]string{}
	for ending, text := range map[string]string{"LF": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n")} {
		savings["UTF-8 "+ending], savings["UTF-8 BOM "+ending] = text, "\ufeff"+text
		for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
			var data []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
				data = order.AppendUint16(data, unit)
			}
			savings["UTF-16 "+order.String()+" "+ending] = string(data)
		}
	}
	return savings
}

// joinFreePort returns a port that was free on ip a moment ago.
func joinFreePort(t *testing.T, ip string) int {
	l, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
	if err != nil {
		t.Skipf("this host has no %s: %v", ip, err)
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port
}

func TestJoinStringInLiteralQuotes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	_, env := joinEC2(t, explainSingle(c, "s1"))
	n := c.Node("c1")
	n.Args, n.Env = []string{`-retry-join="` + joinByTag + `"`}, env
	harness.StartReady(n)
	harness.Contains(t, n.Log(), "[WARN]", "literal quotes")
}

func TestJoinStringMistakesAreRefusedAtLoad(t *testing.T) {
	t.Parallel()
	ec2, env := joinEC2(t)
	for _, tc := range []struct{ entries, want []string }{
		{[]string{"provider=aws tag_name=x"}, []string{`"tag_key"`, "00.hcl:5"}},
		{[]string{"127.0.0.1:1", "tag_key=Role", "tag_value=server"}, []string{"merge the items", "retry_join", "2"}},
	} {
		n := harness.New(t).Node("c1")
		n.RetryJoin, n.Env = tc.entries, env
		n.Launch()
		r := n.TryCLI("validate", n.ConfigDir())
		if code := n.Wait(); code == 0 || r.Code == 0 {
			t.Errorf("%q: the agent exited with %d, and validate with %d", tc.entries, code, r.Code)
		}
		harness.Contains(t, n.Log(), tc.want...)
		harness.Contains(t, r.Stderr, tc.want...)
	}
	if ec2.Requests() != 0 {
		t.Errorf("the mock had %d requests", ec2.Requests())
	}
}

func TestJoinStringValuesMayHoldEquals(t *testing.T) {
	t.Parallel()
	api := cloudmock.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer abc==" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, `["127.0.0.9"]`)
	})
	for _, value := range []string{`abc==`, `"abc=="`, `'abc=='`} {
		if r := harness.Run(t, nil, "discover", "provider=http url="+api.URL+" bearer_token="+value); r.Code != 0 || r.Stdout != "127.0.0.9:8301\n" {
			t.Errorf("%s: %+v", value, r)
		}
	}
}

func TestJoinOverIPv6(t *testing.T) {
	t.Parallel()
	c, port := harness.New(t), joinFreePort(t, "::1")
	server := explainSingle(c, "s1", fmt.Sprintf("bind_addr = \"::1\"\nports { serf_lan = %d, server = %d, serf_wan = -1 }", port, joinFreePort(t, "::1")))
	list := harness.WriteFile(t, filepath.Join(c.Dir, "list"), "::1 [::1]\n")
	for i, entry := range []string{fmt.Sprintf("[::1]:%d", port), fmt.Sprintf("provider=file path='%s' port=%d", list, port)} {
		n := c.Node(fmt.Sprint("c", i), fmt.Sprintf("bind_addr = \"::1\"\nports { serf_lan = %d }", joinFreePort(t, "::1")))
		n.RetryJoin = []string{entry}
		explainCleared(n.Start())
		harness.Contains(t, n.Join()["source_1"], fmt.Sprintf("1 found, 1 reached; [::1]:%d ok", port))
	}
	harness.Contains(t, server.CLI("members"), fmt.Sprintf("[::1]:%d", port))
	if r := harness.Run(t, nil, "discover", "::1", "[::1]", "[::1]:9"); r.Stdout != "[::1]:9\n[::1]:8301\n" {
		t.Errorf("discover: %+v", r)
	}
}

func TestJoinPortsComeFromTheResultThenTheEntryThenTheAgent(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, absent := explainSingle(c, "s1", "ports { serf_lan = 9301 }"), c.NextIP().String()
	api := cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `[%q, "%s:7301"]`, server.IP, absent) })
	n := c.Node("c1")
	n.RetryJoin = []string{"provider=http port=9301 url=" + api.URL, absent}
	explainCleared(n.Start())
	n.WaitJoin(
		"source_1", fmt.Sprintf("%s → 2 found, 1 reached; %s:7301 refused, %s ok", n.RetryJoin[0], absent, server.Addr(9301)),
		"source_2", fmt.Sprintf("%s → 1 found, 0 reached; %[1]s:8301 refused", absent))
}

func TestJoinFilesAsWindowsSavesThem(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := explainSingle(c, "s1")
	i := 0
	for saving, text := range joinSavings(fmt.Sprintf("node_meta {\n  city = \"Zürich\"\n}\nretry_join = [%q]\n", server.IP)) {
		i++
		n := c.Node(fmt.Sprint("c", i))
		n.Args = []string{"-config-file=" + harness.WriteFile(t, filepath.Join(n.Dir, "saved.HCL"), text)}
		n.Start().WaitJoin("state", "joined")
		if self, err := harness.Get[struct{ Meta map[string]string }](n, "/v1/agent/self"); err != nil || self.Meta["city"] != "Zürich" {
			t.Errorf("%s: %v, %v", saving, self.Meta, err)
		}
		n.Kill()
	}

	// What Windows makes of -config-dir="C:\muster\".
	n := c.Node("quoted")
	dir := t.TempDir()
	harness.WriteFile(t, filepath.Join(dir, "join.hcl"), fmt.Sprintf("retry_join = [%q]", server.IP))
	n.Args = []string{"-config-dir=" + dir + `"`}
	n.Start().WaitJoin("state", "joined")
	harness.Contains(t, n.Log(), "trailing backslash")

	for saving, text := range joinSavings("127.0.0.8\n127.0.0.9:9\n") {
		entry := joinScript(t, fmt.Sprintf("cat '%s'", harness.WriteFile(t, filepath.Join(c.Dir, "output"), text)))
		if r := harness.Run(t, nil, "discover", entry); r.Stdout != "127.0.0.8:8301\n127.0.0.9:9\n" {
			t.Errorf("a program's output in %s: %+v", saving, r)
		}
	}
}

func TestJoinReachingOnlyItselfIsNotJoining(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	first, second, mapped := c.Server("s1", 2), c.Server("s2", 2), c.NextIP().String()+":8301"
	harness.ForwardTCP(t, mapped, first.Addr(8301))
	list := harness.WriteFile(t, filepath.Join(c.Dir, "list"), first.IP.String())
	first.RetryJoin, first.Args = []string{first.IP.String(), mapped, fmt.Sprintf("provider=file path='%s'", list)}, []string{"-retry-interval=300ms"}
	join := explainReason(first.Start(), "only_self", "bootstrap_expect = 1")
	if join["state"] != "searching" {
		t.Errorf("state = %s", join["state"])
	}
	first.WaitJoin("source_2", fmt.Sprintf("%s → 1 found, 1 reached; %[1]s self", mapped))

	// The second knows of nobody, so only the first one's retries can bring them together.
	second.Start()
	harness.WriteFile(t, list, first.IP.String()+" "+second.IP.String())
	explainCleared(first, second)

	single := c.Server("single", 1)
	single.RetryJoin = harness.Addrs(single)
	explainCleared(single.Start())
}

func TestJoinReachingItselfByName(t *testing.T) {
	t.Parallel()
	port := joinFreePort(t, "127.0.0.1")
	n := harness.New(t).Node("c1", fmt.Sprintf("bind_addr = \"127.0.0.1\"\nports { serf_lan = %d }", port))
	n.RetryJoin = []string{"localhost"}
	n.Start()
	// Where localhost is also ::1, that address refuses, and gives the reason.
	harness.Eventually(t, "the dial", func() error {
		if join := n.Join(); join["state"] != "searching" || join["reason"] == "" || !strings.Contains(join["source_1"], fmt.Sprintf("127.0.0.1:%d self", port)) {
			return fmt.Errorf("it has %q", join)
		}
		return nil
	})
}

func TestJoinOutlastsFailingAndHungSources(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ec2, env := joinEC2(t, explainSingle(c, "s1"))
	ec2.FailNext(5, cloudmock.Fault{Status: 500})
	hung := cloudmock.Serve(t, func(http.ResponseWriter, *http.Request) {})
	hung.Fail(cloudmock.Fault{Silent: true})
	n := c.Node("c1", `retry_interval = "200ms"`)
	n.RetryJoin, n.Env = []string{"provider=http timeout=5m url=" + hung.URL, joinByTag}, env
	explainCleared(n.Start())
	if ec2.Requests() < 6 || !strings.HasSuffix(n.Join()["source_1"], "looking up") {
		t.Errorf("after %d requests: %q", ec2.Requests(), n.Join())
	}
}

func TestJoinByProgram(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, n := explainSingle(c, "s1"), c.Node("c1")
	n.RetryJoin = []string{joinScript(t, "i=0; while [ $i -lt 500 ]; do printf '~~~~~~~~~~' >&2; i=$((i+1)); done; exit 7")}
	if shown := strings.Count(explainReason(n.Start(), "source_failed", "7")["detail"], "~"); shown == 0 || shown > 1024 {
		t.Errorf("%d bytes of standard error are shown", shown)
	}
	explainReload(n, "timeout=300ms "+joinScript(t, "sleep 600"))
	explainReason(n, "source_failed", "timed out after 300ms")
	explainReload(n, joinScript(t, fmt.Sprintf(`printf ' %s\t%s\n'`, c.NextIP(), server.Addr(8301))))
	explainCleared(n)
}

func TestJoinSecretsAreShownNowhere(t *testing.T) {
	t.Parallel()
	const canary = "c4n4ry-s3cr3t"
	c := harness.New(t)
	// The mock's error repeats the Authorization header.
	api := cloudmock.Serve(t, func(http.ResponseWriter, *http.Request) {})
	api.Fail(cloudmock.Fault{Status: 403})
	entry, secretFile := "provider=http url="+api.URL, filepath.Join(c.Dir, "secret")
	if err := os.WriteFile(secretFile, []byte(canary+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, env := joinEC2(t)
	n := c.Node("c1", `log_level = "TRACE"`)
	n.Env, n.RetryJoin = append(env, "SECRET="+canary), []string{
		entry + " bearer_token=" + canary, entry + " bearer_token_env=SECRET", fmt.Sprintf("%s bearer_token_file='%s'", entry, secretFile),
		joinByTag + " access_key_id=AKIAMOCK secret_access_key=" + canary,
	}
	explainReason(n.Start(), "access_denied")

	shown := map[string]string{}
	for _, path := range []string{"self", "retry-join", "ready", "doctor", "metrics", "members"} {
		shown[path] = n.HTTP("GET", "/v1/agent/"+path, "").Body
	}
	shown["join by path"] = n.HTTP("PUT", "/v1/agent/join/"+strings.ReplaceAll(n.RetryJoin[3], " ", "%20"), "").Body
	broken := []string{entry + ` bearer_token="` + canary, entry + " bearer_tokn=" + canary, entry + " bearer_token= " + canary, "bearer_token=" + canary}
	commands := [][]string{
		{"info"}, {"info", "-format=json"}, {"wait", "-timeout=100ms"}, {"doctor"}, {"doctor", "-config-dir=" + n.ConfigDir()}, {"reload"},
		{"validate", n.ConfigDir()}, append([]string{"discover"}, n.RetryJoin...), append([]string{"join"}, n.RetryJoin...),
	}
	for _, b := range broken {
		commands = append(commands, []string{"discover", b}, []string{"doctor", "-dev", "-retry-join=" + b})
	}
	for _, args := range commands {
		shown[fmt.Sprint(args)] = n.TryCLI(args...).Output()
	}
	n.RetryJoin = broken
	n.WriteConfig()
	shown["a bad reload"], shown["a bad config"] = n.TryCLI("reload").Output(), n.TryCLI("validate", n.ConfigDir()).Output()
	shown["the log"] = n.Log()
	for where, text := range shown {
		if text == "" || strings.Contains(text, canary) {
			t.Errorf("%s is empty or shows the secret:\n%s", where, text)
		}
	}
}
