package kvapi_test

import (
	"strings"
	"testing"

	"example.com/muster/server/endpoint"
)

const unknownSession = "11111111-1111-1111-1111-111111111111"

func TestKeys(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	r.expect("GET kv/none", 404, "")
	r.expect("GET kv/?recurse", 404, "")
	r.expect("GET kv/?keys", 200, "[]")
	r.expect("GET kv/z?keys", 404, "")
	for _, method := range []string{"GET", "PUT", "DELETE"} {
		r.expect(method+" kv/", 400, "Missing key name")
	}
	r.expect("PUT kv/a?flags=18446744073709551615 1", 200, "true")
	r.expect("GET kv/a", 200, `[{"LockIndex":0,"Key":"a","Flags":18446744073709551615,"Value":"MQ==","CreateIndex":4,"ModifyIndex":4}]`)
	r.expect("GET kv/a?raw", 200, "1")
	r.expect("PUT kv/a?cas=0 2", 200, "false")
	r.expect("PUT kv/a?cas=4", 200, "true")
	r.expect("GET kv/a", 200, `…"Value":null,…`)
	r.expect("PUT kv/a?cas= 2", 400, "Invalid cas…")
	r.expect("PUT kv/a?flags=-1", 400, "Invalid flags…")
	r.expect("PUT kv/a?cas=1&acquire=x", 400, "Conflicting flags…")
	r.expect("PUT kv/a?acquire=", 500, "missing session")
	r.expect("PUT kv/a?acquire="+unknownSession, 500, `invalid session "`+unknownSession+`"`)
	r.expect("PUT kv/a?release=x", 200, "false")
	r.expect("PUT kv/caf%E9", 400, "…not valid UTF-8…")
	r.expect("DELETE kv/a?recurse&cas=1", 400, "Conflicting flags…")
	r.expect("DELETE kv/a?cas=0", 200, "false")
	r.expect("DELETE kv/none?cas=1", 200, "true")

	for _, key := range []string{"d/x/y", "d//z", "d/..", "d/%3F%20é"} {
		r.expect("PUT kv/"+key, 200, "true")
	}
	r.expect("GET kv/d/?keys=&separator=%2F", 200, `["d/..","d//","d/? é","d/x/"]`)
	r.expect("DELETE kv/d?recurse=1", 200, "true")
	r.expect("GET kv/?keys", 200, `["a"]`)
	r.expect("DELETE kv/?recurse", 200, "true")
	r.expect("GET kv/a", 404, "")
}

func TestValueSize(t *testing.T) {
	r, largest := newRig(t, endpoint.KVOptions{}), strings.Repeat("x", 524288)
	r.expect("PUT kv/a "+largest, 200, "true")
	r.expect("PUT kv/a y"+largest, 413, "Request body(524289 bytes) too large, max size: 524288 bytes…")
	r.expect("GET kv/a?raw", 200, largest)
	newRig(t, endpoint.KVOptions{MaxValueSize: 2}).expect("PUT kv/a xyz", 413, `Value for key "a" is too large (3 > 2 bytes)…`)
}

func TestSessions(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	for body, want := range map[string]string{
		``: `"Name":"","Node":"me","LockDelay":15000000000,"Behavior":"release","TTL":"","NodeChecks":["serfHealth"],"ServiceChecks":null`,
		`{"name":"pg","checks":[],"lockdelay":"0.001s","behavior":"delete","ttl":"10.0s"}`: `"LockDelay":1000000,"Behavior":"delete","TTL":"10.0s","NodeChecks":[]`,
		`{"Checks":null,"LockDelay":5}`:                         `"LockDelay":5000000000,…"NodeChecks":[]`,
		`{"LockDelay":5000,"TTL":"0s"}`:                         `"LockDelay":5000,`,
		`{"NodeChecks":["serfHealth"],"Checks":["serfHealth"]}`: `"NodeChecks":["serfHealth"]`,
		`{"Checks":["serfHealth"]}`:                             `"NodeChecks":["serfHealth"],"ServiceChecks":null,"Checks":["serfHealth"]`,
		`{"ServiceChecks":[{"ID":"serfHealth"}]}`:               `"ServiceChecks":[{"ID":"serfHealth","Namespace":""}]`,
	} {
		id := r.session(body)
		r.expect("GET session/info/"+id, 200, "…"+want+"…")
		r.expect("GET session/node/ME", 200, "…"+id+"…")
		r.expect("PUT session/renew/"+id, 200, `[{"ID":"`+id+"…")
		r.expect("PUT session/destroy/"+id, 200, "true")
	}
	for body, want := range map[string]string{
		`{"TTL":"5s"}`:        "Invalid Session TTL '5000000000', must be between [10s=24h0m0s]",
		`{"TTL":"x"}`:         "Session TTL 'x' invalid…",
		`{"Behavior":"x"}`:    "Invalid Behavior setting 'x'",
		`{"Node":"no"}`:       "Missing node registration",
		`{"Checks":["no"]}`:   "Missing check 'no' registration",
		`{"Checks":["down"]}`: "Check 'down' is in critical state",
	} {
		r.expect("PUT session/create "+body, 500, want)
	}
	r.expect("GET session/list", 200, "[]")
	r.expect("GET session/info/"+unknownSession, 200, "[]")
	r.expect("PUT session/renew/"+unknownSession, 404, "Session id '"+unknownSession+"' not found")
	r.expect("PUT session/destroy/"+unknownSession, 200, "true")
	r.expect("PUT session/destroy/", 400, "Missing session")
}

func TestKeyACLs(t *testing.T) {
	root := newRig(t, endpoint.KVOptions{})
	for _, key := range []string{"app/a", "app/secret/a", "app/secret/open", "app/vault/a", "other"} {
		root.expect("PUT kv/"+key, 200, "true")
	}
	r := root.as(`key_prefix "app/" { policy = "write" } key_prefix "app/secret/" { policy = "deny" } ` +
		`key_prefix "app/vault/" { policy = "deny" } key "app/secret/open" { policy = "read" }`)
	r.expect("GET kv/?keys", 200, `["app/a","app/secret/open"]`)
	r.expect("GET kv/app/?keys&separator=/", 200, `["app/a","app/secret/"]`)
	r.expect("GET kv/app/vault?recurse", 404, "")
	for _, denied := range []string{"GET kv/other", "GET kv/none", "PUT kv/app/secret/open", "DELETE kv/other", "DELETE kv/app/?recurse"} {
		r.expect(denied, 403, "Permission denied…")
	}
	r.expect("DELETE kv/app/a?recurse", 200, "true")

	strict := newRig(t, endpoint.KVOptions{KeyListPolicy: true}).as(`key_prefix "" { policy = "read" } key_prefix "l/" { policy = "list" }`)
	strict.expect("GET kv/?keys", 403, "Permission denied…")
	strict.expect("GET kv/?recurse", 403, "Permission denied…")
	strict.expect(`PUT txn [{"KV":{"Verb":"get-tree"}}]`, 409, "…Permission denied…")
	strict.expect("GET kv/l/?keys", 404, "")
}

func TestSessionACLs(t *testing.T) {
	root := newRig(t, endpoint.KVOptions{})
	id := root.as(`session "me" { policy = "write" }`).session("")
	reader, stranger := root.as(`session "me" { policy = "read" }`), root.as(`session "ME" { policy = "write" }`)
	for _, path := range []string{"create", "renew/" + id, "destroy/" + id} {
		reader.expect("PUT session/"+path, 403, "Permission denied…")
	}
	stranger.expect(`PUT session/create {"Node":"ME"}`, 403, "Permission denied…")
	for _, path := range []string{"list", "node/me", "info/" + id} {
		reader.expect("GET session/"+path, 200, "…"+id+"…")
		stranger.expect("GET session/"+path, 200, "[]")
	}
}
