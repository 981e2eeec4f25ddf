//go:build outside && linux

package upgrade

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

func TestAClientWorksWithServersOfTheOtherRelease(t *testing.T) {
	t.Parallel()
	for clientRelease, serverRelease := range map[string]string{oldRelease: newRelease, newRelease: oldRelease} {
		t.Run("client "+clientRelease, func(t *testing.T) {
			t.Parallel()
			c := form(t, serverRelease, clientRelease)
			if serverRelease == newRelease {
				waitFormat(newLevel, c.servers...)
			}
			useTheAPI(c.client)
			useTheCommands(c.client)
			if join := c.client.Join(); join["state"] != "joined" || join["reason"] != "" {
				t.Errorf("the client has %q", join)
			}
			leader, _ := harness.Leader(c.servers...)
			leader.Stop()
			c.client.Put("after", "a change of leader")
		})
	}
}

func useTheAPI(n *harness.Node) {
	t := n.T
	expect := func(method, path, body, text string) (reply harness.Reply) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint(method, " ", path, " to give ", text), func() error {
			reply = n.HTTP(method, "/v1/"+path, body)
			return harness.Expect(reply.Status == http.StatusOK && strings.Contains(reply.Body, text), "%d %s", reply.Status, reply.Body)
		})
		return reply
	}
	expect("PUT", "agent/service/register", `{"Name":"web","Port":80,"Check":{"TTL":"1h","Status":"passing"}}`, "")
	for _, mode := range []string{"", "&stale", "&consistent", "&cached"} {
		expect("GET", "health/service/web?passing"+mode, "", `"Port":80`)
	}
	session, _, err := n.API().Session().Create(&api.SessionEntry{TTL: "1h"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	expect("PUT", "kv/lock?acquire="+session, "held", "true")
	expect("PUT", "session/renew/"+session, "", session)
	index := expect("GET", "kv/lock", "", session).Header.Get("X-Consul-Index")
	expect("PUT", "txn", `[{"KV":{"Verb":"set","Key":"lock","Value":"bmV3"}}]`, `"Key":"lock"`)
	expect("GET", "kv/lock?raw&stale&index="+index, "", "new")
	expect("PUT", "session/destroy/"+session, "", "true")
	expect("POST", "query", `{"Name":"q","Service":{"Service":"web"}}`, `"ID"`)
	expect("GET", "query/q/execute", "", `"Port":80`)
	expect("PUT", "acl/token", `{"Description":"made"}`, `"SecretID"`)
}

func useTheCommands(n *harness.Node) {
	t := n.T
	n.WaitHealthy()
	harness.Contains(t, n.CLI("operator", "raft", "list-peers"), "s1", "s2", "s3", "leader")
	harness.Contains(t, n.CLI("operator", "autopilot", "get-config"), "CleanupDeadServers = true")
	harness.Contains(t, n.CLI("keyring", "-list"), "[4/4]")
	harness.Contains(t, n.CLI("doctor"), "Problems: 0")
	backup := filepath.Join(n.Dir, "backup.snap")
	n.CLI("snapshot", "save", backup)
	n.Put("first", "overwritten")
	n.CLI("snapshot", "restore", backup)
	if got := n.Value("first"); got != "write" {
		t.Errorf("after a restore the key holds %q", got)
	}
}
