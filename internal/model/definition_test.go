package model

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestServiceDefinitionSpellings(t *testing.T) {
	want := ServiceDefinition{
		Name: "web", EnableTagOverride: true, Meta: map[string]string{"Keep_Case": "x"},
		Checks: []*CheckDefinition{{ID: "c", Args: []string{"true"}, Interval: Duration(1500 * time.Millisecond)}},
	}
	for _, text := range []string{
		`{"Name":"web","EnableTagOverride":true,"Meta":{"Keep_Case":"x"},"Check":null,"Checks":[{"CheckID":"c","ScriptArgs":["true"],"Interval":"1.5s","TTL":""}]}`,
		`{"name":"web","enable_tag_override":true,"meta":{"Keep_Case":"x"},"checks":[{"id":"c","check_id":"","args":["true"],"interval":1500000000}]}`,
		`{"name":"web","enabletagoverride":true,"meta":{"Keep_Case":"x"},"checks":[{"id":"c","args":["true"],"interval":1.5e9,"Shell":""}],
		  "Kind":"","Proxy":{"MeshGateway":{},"Upstreams":[]},"Connect":{"Native":false,"SidecarService":null},"Namespace":"default"}`,
	} {
		var got ServiceDefinition
		if err := json.Unmarshal([]byte(text), &got); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", text, diff)
		}
	}
}

func TestServiceDefinitionFaults(t *testing.T) {
	for text, want := range map[string]string{
		`[]`:                     "expected an object",
		`{}`:                     "Missing service name",
		`{"name":"a","bogus":1}`: `unknown field "bogus"`,
		`{"name":"a","connect":{"sidecar_service":{}}}`:                       "no service mesh",
		`{"name":"a","kind":"connect-proxy"}`:                                 "no service mesh",
		`{"name":"a","namespace":"team"}`:                                     "namespaces",
		`{"name":"a","port":65536}`:                                           "Invalid service port",
		`{"name":"a","address":"[::]"}`:                                       "Invalid service address",
		`{"name":"a","weights":{"passing":0}}`:                                "Invalid Weights: Passing must be greater than 0",
		`{"name":"a","meta":{"consul-x":""}}`:                                 "reserved",
		`{"name":"a","meta":{"a b":""}}`:                                      "ASCII letters",
		`{"name":"a","check":{"ttl":"soon"}}`:                                 "invalid duration",
		`{"name":"a","check":{"ttl":"1s","status":"x"}}`:                      "Bad check status",
		`{"name":"a","check":{"ttl":"1s","interval":"1s"}}`:                   "Interval cannot be set",
		`{"name":"a","check":{"ttl":"1s","id":"serfHealth"}}`:                 "reserved",
		`{"name":"a","check":{"tcp":"h:1"}}`:                                  "Interval must be > 0",
		`{"name":"a","check":{"tcp":"h","interval":"1s"}}`:                    "host:port",
		`{"name":"a","check":{"http":"h:1/x","interval":"1s"}}`:               "must be a URL",
		`{"name":"a","check":{"tcp":"h:1","udp":"h:1"}}`:                      "tcp and udp",
		`{"name":"a","check":{"docker_container_id":"c"}}`:                    "docker_container_id is not supported",
		`{"name":"a","check":{"OSService":"c"}}`:                              "OSService is not supported",
		`{"name":"a","checks":[{"id":"x","ttl":"1s"},{"id":"x","ttl":"1s"}]}`: "two checks",
	} {
		var def ServiceDefinition
		err := json.Unmarshal([]byte(text), &def)
		if err == nil {
			err = def.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestCheckDefinitionsGetDefaults(t *testing.T) {
	def := ServiceDefinition{Name: "web", Token: "t", Check: &CheckDefinition{}, Checks: []*CheckDefinition{nil, {TTL: 1}}}
	want := []*CheckDefinition{{ID: "service:web", Name: "Service 'web' check", ServiceID: "web", Token: "t", TTL: 1}}
	if diff := cmp.Diff(want, def.CheckDefinitions()); diff != "" {
		t.Error(diff)
	}
	def.Check.TTL = 2
	if got := def.CheckDefinitions(); got[0].ID != "service:web:1" || got[1].ID != "service:web:2" {
		t.Errorf("IDs are %s and %s", got[0].ID, got[1].ID)
	}
}

func TestWatchDefinitionFaults(t *testing.T) {
	hook := &WatchHTTPHandler{Path: "http://localhost/x"}
	for want, def := range map[string]WatchDefinition{
		"unsupported watch type": {Type: "connect_roots"},
		"needs a key":            {Type: WatchKey},
		"does not take tag":      {Type: WatchNodes, Tags: []string{"a"}},
		"service or state":       {Type: WatchChecks, Service: "a", State: HealthAny},
		"unknown state":          {Type: WatchChecks, State: "bad"},
		"needs a handler":        {Type: WatchNodes},
		"needs handler_type":     {Type: WatchNodes, HTTPHandlerConfig: hook},
		"needs a URL":            {Type: WatchNodes, HandlerType: "http"},
		"args or handler":        {Type: WatchNodes, Args: []string{"a"}, Handler: "b"},
	} {
		if err := def.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// A definition is stored as JSON, so whatever is accepted must read back alike.
func FuzzServiceDefinition(f *testing.F) {
	f.Add(`{"name":"a","tags":["x"],"weights":{"passing":2},"checks":[{"http":"http://h","header":{"A":["b"]},"interval":"1s"}]}`)
	f.Add(`{"name":"a","address":"::1","proxy":{},"check":{"ttl":1e9}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var def, again ServiceDefinition
		if json.Unmarshal([]byte(text), &def) != nil || def.Validate() != nil {
			return
		}
		stored, err := json.Marshal(def)
		if err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(stored, &again); err != nil {
			t.Fatalf("%s: %v", stored, err)
		}
		if second, _ := json.Marshal(again); string(second) != string(stored) {
			t.Fatalf("%s became %s", stored, second)
		}
	})
}
