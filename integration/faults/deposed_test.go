//go:build outside && linux

package faults

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

func TestRecoverShowsWhichSurvivorHasTheAcknowledgedWrites(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 5, patientRaft)
	deposed, majority := l.roles()
	l.isolate(deposed)
	for i := range 40 {
		l.background(func() { _, _ = l.try(deposed, fmt.Sprint("uncommitted/", i), "x") })
	}
	l.put(leaderAmong(majority), "k", "acked")

	type position struct{ term, index int }
	last := map[*member]position{}
	kill(l.servers...)
	for _, s := range l.servers {
		plan := s.CLI("recover", "-data-dir="+s.DataDir)
		number := func(label string) int {
			found := regexp.MustCompile(label + `:\s+(\d+)`).FindStringSubmatch(plan)
			if found == nil {
				t.Errorf("recover prints no %q:\n%s", label, plan)
				return 0
			}
			n, _ := strconv.Atoi(found[1])
			return n
		}
		last[s] = position{number("Last term"), number("Last index")}
	}
	for _, s := range majority {
		if last[s].index >= last[deposed].index {
			t.Fatalf("the deposed leader should have the longest log, but has %+v, and %s has %+v", last[deposed], s.Name, last[s])
		}
	}
	best := slices.MaxFunc(l.servers, func(a, b *member) int {
		return cmp.Or(cmp.Compare(last[a].term, last[b].term), cmp.Compare(last[a].index, last[b].index))
	})
	best.CLI("recover", "-data-dir="+best.DataDir, "-yes")
	harness.StartReady(best.Node)
	if got := best.Value("k"); got != "acked" {
		t.Errorf("recovered from %s, the acknowledged key holds %q", best.Name, got)
	}
}

func TestARestoreThatIsNotCommittedIsNeverServed(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3, patientRaft)
	deposed, majority := l.roles()
	l.put(deposed, "k", "backup")
	backup := deposed.HTTP(http.MethodGet, "/v1/snapshot", "").Body
	l.put(deposed, "k", "current")
	l.waitEqual()
	notServed := func(when string) {
		if r, _ := deposed.TryHTTP(http.MethodGet, "/v1/kv/k?raw&stale", ""); r.Body == "backup" {
			t.Errorf("%s, the backup is served", when)
		}
	}

	l.isolate(deposed)
	if r := deposed.HTTP(http.MethodPut, "/v1/snapshot", backup); r.Status == http.StatusOK {
		t.Error("a leader that is cut off acknowledged a restore")
	}
	notServed("after the restore failed")
	l.put(leaderAmong(majority), "majority", "x")
	deposed.Kill()
	deposed.Start()
	notServed("after a restart")
	deposed.unfilter()
	l.wantSound()
	wantUnmended(majority...)
}

// queue leaves a request in the socket of a paused agent, and returns the function that reads the reply.
func queue(m *member, method, path string) (reply func() (status int, body string)) {
	conn, err := net.Dial("tcp", m.Addr(8500))
	if err != nil {
		m.T.Fatal(err)
	}
	m.T.Cleanup(func() { _ = conn.Close() })
	fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: %s\r\nContent-Length: 0\r\n\r\n", method, path, m.Addr(8500))
	return func() (int, string) {
		_ = conn.SetDeadline(time.Now().Add(harness.Patience))
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			m.T.Fatalf("%s %s: %v", method, path, err)
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return resp.StatusCode, string(body)
	}
}

func createSession(via *member) string {
	var session struct{ ID string }
	harness.Eventually(via.T, "a session", func() error {
		reply := via.HTTP(http.MethodPut, "/v1/session/create", `{"TTL":"1h","LockDelay":"1ms","NodeChecks":[]}`)
		return harness.Expect(json.Unmarshal([]byte(reply.Body), &session) == nil, "%d %s", reply.Status, reply.Body)
	})
	return session.ID
}

func TestADeposedLeaderAnswersNothingAboutSessions(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3, `performance { rpc_hold_timeout = "2s" }`)
	deposed, majority := l.roles()
	a := createSession(majority[0])
	deposed.Put("lock?acquire="+a, "a")
	resume := deposed.pause()
	l.isolate(deposed)

	leader := leaderAmong(majority)
	b := createSession(leader)
	leader.HTTP(http.MethodPut, "/v1/session/destroy/"+a, "")
	leader.Put("lock?acquire="+b, "b")

	// The requests race with the timer that deposes it, so there are several.
	replies := map[string]func() (int, string){}
	for i := range 8 {
		replies[fmt.Sprint("renewal ", i, " of the ended session")] = queue(deposed, http.MethodPut, "/v1/session/renew/"+a)
		replies[fmt.Sprint("end ", i, " of the new session")] = queue(deposed, http.MethodPut, "/v1/session/destroy/"+b)
	}
	resume()
	for what, reply := range replies {
		if status, body := reply(); status == http.StatusOK {
			t.Errorf("%s succeeded: %.60s", what, body)
		}
	}
	harness.Contains(t, leader.HTTP(http.MethodGet, "/v1/kv/lock?consistent", "").Body, b)
}
