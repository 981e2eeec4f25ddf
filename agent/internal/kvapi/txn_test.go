package kvapi_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"example.com/muster/server/endpoint"
)

func txn(ops ...string) string { return "PUT txn [" + strings.Join(ops, ",") + "]" }

func keyOp(verb, key, more string) string {
	return fmt.Sprintf(`{"KV":{"Verb":%q,"Key":%q%s},"Node":null}`, verb, key, more)
}

func catalogOps(verb, name string, index int) []string {
	return []string{
		fmt.Sprintf(`{"Node":{"Verb":%q,"Node":{"Node":%q,"Address":"127.0.0.2","ModifyIndex":%d}}}`, verb, name, index),
		fmt.Sprintf(`{"Service":{"Verb":%q,"Node":%q,"Service":{"Service":"web","ModifyIndex":%d}}}`, verb, name, index),
		fmt.Sprintf(`{"Check":{"Verb":%q,"Check":{"Node":%q,"CheckID":"c","ServiceID":"web","ModifyIndex":%d}}}`, verb, name, index),
	}
}

func TestTxnOnKeys(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	r.expect(txn(keyOp("set", "a", `,"Value":"MQ=="`), keyOp("delete", "b", "")), 200,
		`{"Results":[{"KV":{"LockIndex":0,"Key":"a","Flags":0,"Value":null,"CreateIndex":4,"ModifyIndex":4}}],"Errors":null}`)
	r.expect(txn(keyOp("get", "a", ""), keyOp("get-tree", "", ""), keyOp("check-not-exists", "b", ""), keyOp("get-or-empty", "b", "")), 200,
		`…"MQ=="…"MQ=="…"Key":"b"…"Errors":null,"Index":4,"LastContact":0,"KnownLeader":true,"ConsistencyLevel":""}`)
	r.expect(txn(), 200, `{"Results":[],…`)

	holder, other := `,"Session":"`+r.session("")+`"`, `,"Session":"`+r.session("")+`"`
	r.expect(txn(keyOp("lock", "l", holder), keyOp("check-session", "l", holder)), 200, `…"LockIndex":1…"LockIndex":1…`)
	for op, want := range map[string]string{
		keyOp("cas", "a", `,"Index":1`):         `failed to set key \"a\", index is stale`,
		keyOp("delete-cas", "a", `,"Index":1`):  `failed to delete key \"a\", index is stale`,
		keyOp("check-index", "a", `,"Index":1`): `failed index check for key \"a\", current modify index 4 != 1`,
		keyOp("check-index", "b", ""):           `failed to check index, key \"b\" doesn't exist`,
		keyOp("check-not-exists", "a", ""):      `key \"a\" exists`,
		keyOp("check-session", "l", other):      `failed session check for key \"l\", …`,
		keyOp("get", "b", ""):                   `key \"b\" doesn't exist`,
		keyOp("lock", "l", other):               `failed to lock key \"l\", lock is already held`,
		keyOp("unlock", "l", other):             `failed to unlock key \"l\", lock isn't held, or is held by another session`,
		keyOp("x", "a", ""):                     `unknown KV verb \"x\"`,
		keyOp("set", "", ""):                    `Must provide key`,
		`{"KVV":{}}`:                            `an operation must have exactly one of…`,
	} {
		r.expect(txn(keyOp("set", "undone", ""), op), 409, `{"Results":null,"Errors":[{"OpIndex":1,"What":"`+want+`"}]}`)
	}
	r.expect("GET kv/undone", 404, "")
}

func TestTxnLimits(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	ops := slices.Repeat([]string{keyOp("set", "a", "")}, 129)
	r.expect(txn(ops[1:]...), 200, "…")
	r.expect(txn(ops...), 413, "Transaction contains too many operations (129 > 128)…")
	r.expect(txn(keyOp("set", "a", `,"Value":"`+strings.Repeat("A", 524288)+`"`)), 413, "…too large…")
	r.expect("PUT txn", 400, "Failed to parse body…")
	r.expect(txn(keyOp("set", "a", `,"Value":"?"`)), 400, "…base64…")
}

func TestTxnOnTheCatalog(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	stored := `{"Results":[{"Node":{…"Datacenter":"dc1"…{"Service":{"ID":"web"…{"Check":{…"Status":"critical"…"ServiceName":"web"…`
	r.expect(txn(catalogOps("cas", "n", 0)...), 200, stored)
	r.expect(txn(catalogOps("get", "N", 0)...), 200, stored)
	r.expect(txn(catalogOps("cas", "n", 4)...), 200, stored)
	r.expect(txn(catalogOps("cas", "n", 0)...), 409, `…failed to set node \"n\", index is stale…service \"web\" on node \"n\"…check \"c\"…`)
	r.expect(txn(catalogOps("delete-cas", "n", 3)...), 409, `…failed to delete node…failed to delete service…failed to delete check…`)
	r.expect(txn(catalogOps("x", "n", 0)...), 409, `…unknown Node verb…unknown Service verb…unknown Check verb…`)
	r.expect(txn(catalogOps("set", "absent", 0)[1]), 409, `…Missing node registration…`)

	id := r.session(`{"Node":"n","Checks":[]}`)
	remove := catalogOps("delete-cas", "n", 4)
	slices.Reverse(remove)
	r.expect(txn(append(remove, keyOp("get", "none", ""))...), 409, "…")
	r.expect("GET session/info/"+id, 200, "…"+id+"…")
	r.expect(txn(remove...), 200, `{"Results":[],"Errors":null}`)
	r.expect("GET session/info/"+id, 200, "[]")
	r.expect(txn(catalogOps("get", "n", 0)...), 409, `…node \"n\" doesn't exist…service…doesn't exist…check…doesn't exist…`)
}

func TestTxnACLs(t *testing.T) {
	root := newRig(t, endpoint.KVOptions{})
	root.expect(txn(append(catalogOps("set", "n", 0), keyOp("set", "mine", ""), keyOp("set", "secret", ""))...), 200, "…")
	r := root.as(`key "mine" { policy = "write" } service "api" { policy = "write" }`)

	hidden := slices.Concat(catalogOps("get", "n", 0), catalogOps("get", "absent", 0), []string{keyOp("get", "secret", ""), keyOp("get", "absent", "")})
	r.expect(txn(hidden...), 200, `{"Results":[],…`)
	if got := r.expect(txn(keyOp("get-tree", "", "")), 200, `…"mine"…`); strings.Contains(got, "secret") {
		t.Errorf("get-tree gave %s", got)
	}
	denied := slices.Concat(hidden, catalogOps("set", "n", 0), catalogOps("delete", "n", 0), []string{
		keyOp("set", "secret", ""), keyOp("delete-tree", "mine", ""), keyOp("check-index", "secret", ""), keyOp("check-not-exists", "secret", ""),
		`{"Service":{"Verb":"set","Node":"n","Service":{"ID":"web","Service":"api"}}}`,
		`{"Service":{"Verb":"delete","Node":"n","Service":{"ID":"web","Service":"api"}}}`,
		`{"Check":{"Verb":"delete","Check":{"Node":"n","CheckID":"c","ServiceID":"api","ServiceName":"api"}}}`,
	})
	for _, op := range denied {
		r.expect(txn(keyOp("set", "mine", ""), op), 409, `{"Results":null,"Errors":[{"OpIndex":1,"What":"Permission denied…`)
	}
	r.expect(txn(`{"Service":{"Verb":"set","Node":"n","Service":{"Service":"api"}}}`,
		`{"Check":{"Verb":"set","Check":{"Node":"n","CheckID":"own","ServiceID":"api"}}}`), 200, `…"CheckID":"own"…`)
}
