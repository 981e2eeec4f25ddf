//go:build outside

package acl

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/tools"
	"example.com/muster/internal/acl"
)

func TestRulesDecideAsConsulDoes(t *testing.T) {
	consul := tools.ConsulWithACLs(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	rng := rand.New(rand.NewPCG(3, 4))
	word := func() string { return fmt.Sprintf("%b", 1+rng.IntN(15))[1:] }
	for round := range 150 {
		var texts []string
		var policies []*acl.Policy
		var links []*api.ACLLink
		for i := range 1 + rng.IntN(3) {
			var rules strings.Builder
			for range 1 + rng.IntN(4) {
				kind := []string{"key", "key_prefix", "key_prefix"}[rng.IntN(3)]
				level := []string{"read", "list", "write", "write", "deny"}[rng.IntN(5)]
				fmt.Fprintf(&rules, "%s %q { policy = %q }\n", kind, word(), level)
			}
			policy, err := acl.Parse(rules.String())
			check(err)
			name := fmt.Sprintf("p%d-%d", round, i)
			_, _, err = consul.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules.String()}, nil)
			check(err)
			texts, policies, links = append(texts, rules.String()), append(policies, policy), append(links, &api.ACLLink{Name: name})
		}
		token, _, err := consul.ACL().TokenCreate(&api.ACLToken{Policies: links}, nil)
		check(err)
		read, write := &api.QueryOptions{Token: token.SecretID}, &api.WriteOptions{Token: token.SecretID}
		ours := acl.New(acl.Identity{}, false, policies...)
		for range 5 {
			key := word() + fmt.Sprint(rng.IntN(2))
			_, _, getErr := consul.KV().Get(key, read)
			_, _, listErr := consul.KV().List(key, read)
			_, putErr := consul.KV().Put(&api.KVPair{Key: key}, write)
			_, treeErr := consul.KV().DeleteTree(key, write)
			for need, err := range map[acl.Need]error{
				acl.Read(acl.Key, key): getErr, acl.List(key): listErr, acl.Write(acl.Key, key): putErr, acl.WriteTree(acl.Key, key): treeErr,
			} {
				if ours.Allows(need) != (err == nil) {
					t.Fatalf("%+v: Consul says %v, with\n%s", need, err, strings.Join(texts, "and\n"))
				}
			}
		}
	}
}
