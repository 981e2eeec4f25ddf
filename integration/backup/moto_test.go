//go:build outside

package backup

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
	"example.com/muster/integration/tools"
)

const (
	target = "s3://backups/prod"
	root   = "6f1c2a54-0c1b-4c55-9d0e-3b7a8e5d2f10"
)

func lock(t *testing.T, n *harness.Node, key string) (held *api.KVPair) {
	t.Helper()
	harness.Eventually(t, "the lock "+key, func() error {
		session, _, err := n.API().Session().CreateNoChecks(&api.SessionEntry{LockDelay: time.Millisecond}, nil)
		if err == nil {
			_, _, err = n.API().KV().Acquire(&api.KVPair{Key: key, Session: session}, nil)
		}
		if err == nil {
			held, _, err = n.API().KV().Get(key, nil)
		}
		return harness.Expect(err == nil && held != nil && held.Session == session, "%+v, %v", held, err)
	})
	return held
}

func TestThreeNewServersComeBackFromS3(t *testing.T) {
	t.Parallel()
	c, moto := harness.New(t), tools.StartMoto(t)
	moto.MakeBucket("backups")
	acls := fmt.Sprintf(`acl { enabled = true default_policy = "deny" tokens { initial_management = %q agent = %[1]q agent_recovery = "recovery" } }`, root)
	// The servers find one another by their group, and the client finds any group.
	launch := func(group string, more ...string) (servers []*harness.Node, instances []string) {
		servers = c.Servers(3, acls, `performance { rpc_hold_timeout = "500ms" }`, block(target, more...),
			`backup { claim_timeout = "5s" s3_server_side_encryption = "AES256" }`)
		for _, s := range servers {
			s.Name = group + "-" + s.Name
			s.Env, s.Token, s.RetryJoin = moto.Env(), root, []string{"provider=aws tag_key=group tag_value=" + group}
			instances = append(instances, moto.RunInstance(s.IP.String(), map[string]string{"group": group}))
		}
		for _, s := range servers {
			s.Launch()
		}
		return servers, instances
	}
	old, instances := launch("old", "retain = 2")
	client := c.Node("c1", acls, `retry_interval = "1s"`)
	client.Env, client.Token, client.RetryJoin = moto.Env(), root, []string{"provider=aws tag_key=group"}
	client.Start().WaitReady()

	token, _, err := client.API().ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{Name: "global-management"}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	held := lock(t, client, "lock")
	// Backups go on under a new leader.
	for _, value := range []string{"1", "2", "hello"} {
		client.CLI("operator", "raft", "transfer-leader")
		client.Put("greeting", value)
		awaitBackup(client, "greeting")
	}
	harness.Eventually(t, "the old archives to go", func() error {
		list := client.CLI("snapshot", "list", target)
		return harness.Expect(strings.Count(list, ".snap") == 2, "%s", list)
	})
	client.CLI("snapshot", "save", target+"/by-hand.snap")
	harness.Contains(t, client.CLI("snapshot", "inspect", target+"/by-hand.snap"), "acl-tokens")
	claim, err := moto.S3().HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: aws.String("backups"), Key: aws.String("prod/claim.json")})
	if err != nil || claim.ServerSideEncryption != "AES256" {
		t.Errorf("the claim is %+v, %v", claim, err)
	}

	// The cluster goes on past its last backup, and fresh servers that cannot see it wait.
	for _, s := range old {
		s.HCL = append(s.HCL, `backup { interval = "1h" }`)
		s.Stop()
		s.Start().WaitReady()
	}
	fresh, _ := launch("new")
	oldID := client.Join()["cluster_id"]
	for _, s := range fresh {
		s.Token = "recovery"
		harness.Contains(t, s.WaitJoin("reason", "backup_claimed")["detail"], oldID)
		s.Token = root
	}
	if _, err := client.API().Session().Destroy(held.Session, nil); err != nil {
		t.Fatal(err)
	}
	given := []*api.KVPair{lock(t, client, "lock"), lock(t, client, "unsaved")}
	client.Put("greeting", "lost")
	seen, _, _ := client.API().KV().Get("greeting", nil)
	if err := client.API().Agent().ServiceRegister(&api.AgentServiceRegistration{Name: "unsaved"}); err != nil {
		t.Fatal(err)
	}

	for i, s := range old {
		s.Kill()
		s.Wipe()
		moto.StopInstance(instances[i])
	}
	died, want := time.Now(), "hello"
	// A server that has just started saves at once if it happens to be elected.
	var listed []struct{ Index uint64 }
	if err := json.Unmarshal([]byte(client.CLI("snapshot", "list", "-format=json", target)), &listed); err != nil {
		t.Fatal(err)
	} else if listed[0].Index >= seen.ModifyIndex {
		want = "lost"
	}

	// A watcher that had seen the lost value gets the restored one at once, with a token that only the backup has.
	client.Token = token.SecretID
	var reply harness.Reply
	harness.Eventually(t, "the restored cluster", func() (err error) {
		reply, err = client.TryHTTP(http.MethodGet, fmt.Sprintf("/v1/kv/greeting?raw&wait=10m&index=%d", seen.ModifyIndex), "")
		return harness.Expect(err == nil && reply.Status < http.StatusInternalServerError, "%+v, %v", reply, err)
	})
	if t.Logf("answered %.1fs after the loss", time.Since(died).Seconds()); reply.Body != want {
		t.Fatalf("the first answer is %d %s", reply.Status, reply.Body)
	}
	for _, before := range given {
		if now := lock(t, client, before.Key); now.LockIndex <= before.LockIndex || now.ModifyIndex <= before.ModifyIndex {
			t.Errorf("the lost cluster gave %+v, and the new one %+v", before, now)
		}
	}
	harness.Eventually(t, "the client to register again", func() error {
		services, _, err := client.API().Health().Service("unsaved", "", true, nil)
		return harness.Expect(len(services) == 1, "%v, %v", services, err)
	})
	client.Put("greeting", "again")
	if status := awaitBackup(client, "greeting"); status.Restored == nil || len(status.Restored.Skipped) > 0 || client.Join()["cluster_id"] == oldID {
		t.Errorf("the status is %+v", status)
	}
}
