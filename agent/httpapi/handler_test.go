package httpapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/muster/internal/acl"
)

func TestTheFrame(t *testing.T) {
	say := func(c *Call, text string) error { return c.Send(Reply{Status: http.StatusOK, Body: []byte(text)}) }
	h := New(Options{ACL: acl.Fixed(false), DefaultToken: func() string { return "fallback" }, MaxBody: 100, MaxJSONDepth: 3, MaxFilterDepth: 2}, []Route{
		{http.MethodGet, "/v1/kv/*", ByServer(), func(c *Call) error { return say(c, c.Rest+" "+c.Token) }},
		{http.MethodGet, "/v1/guarded", Needs(acl.Read(acl.Agent, "n1")), func(c *Call) error { return say(c, "secret") }},
		{http.MethodGet, "/v1/options", ByServer(), func(c *Call) error {
			o, err := c.ReadOptions()
			if err != nil {
				return err
			}
			return say(c, fmt.Sprint(o.Consistency, o.MinIndex, o.MaxWait))
		}},
		{http.MethodPut, "/v1/body", ByServer(), func(c *Call) error {
			var body struct{ Name string }
			if err := Decode(c, &body); err != nil {
				return err
			}
			return say(c, body.Name)
		}},
	})
	defer h.Close()
	for _, tc := range []struct{ request, header, body, want string }{
		{request: "GET /v1/kv/a//b/../c%2Fd", want: "200 a//b/../c/d fallback"},
		{request: "GET /v1/kv/k?token=query", header: "X-Consul-Token: header", want: "200 k query"},
		{request: "GET /v1/kv/k", header: "X-Consul-Token: header", want: "200 k header"},
		{request: "GET /v1/kv/k", header: "Authorization: bearer  abc ", want: "200 k abc"},
		{request: "GET /v1/kv/k?cas=%zz", want: "400 the query string is malformed"},
		{request: `GET /v1/kv/k?filter=((a=="((("))`, want: "200 k"},
		{request: "GET /v1/kv/k?filter=(((a==1)))", want: "400 the filter is nested too deeply: the limit is 2"},
		{request: "POST /v1/kv/k", want: "405 method POST not allowed"},
		{request: "GET /v1/absent", want: `404 Muster has no route "/v1/absent"`},
		{request: "GET /v1/guarded", want: `403 Permission denied: this token lacks permission 'agent:read' on "n1"`},
		{request: "GET /v1/options?stale=&index=7&wait=1.5s", want: "200 1 7 1.5s"},
		{request: "GET /v1/options?consistent=1&index=&wait=", want: "200 2 0 0s"},
		{request: "GET /v1/options?stale&consistent", want: "400 Cannot specify ?stale with ?consistent"},
		{request: "GET /v1/options?index=-1", want: "400 Invalid index"},
		{request: "GET /v1/options?wait=5", want: "400 Invalid wait time"},
		{request: "PUT /v1/body", body: `{"name": "[[[[\"{{{{"}`, want: `200 [[[["{{{{`},
		{request: "PUT /v1/body", body: "\xef\xbb\xbf" + `{"Name": "bom"}`, want: "200 bom"},
		{request: "PUT /v1/body", body: `{"Name": 5}`, want: "400 Request decode failed: Name must be of type string, not number"},
		{request: "PUT /v1/body", body: `{"x": [[[1]]]}`, want: "400 Request decode failed: the JSON is nested more than 3 deep"},
		{request: "PUT /v1/body", body: strings.Repeat(" ", 101), want: "413 Request body(101 bytes) too large, max size: 100 bytes"},
	} {
		method, target, _ := strings.Cut(tc.request, " ")
		req, rec := httptest.NewRequest(method, target, strings.NewReader(tc.body)), httptest.NewRecorder()
		if name, value, ok := strings.Cut(tc.header, ": "); ok {
			req.Header.Set(name, value)
		}
		h.ServeHTTP(rec, req)
		if got := fmt.Sprint(rec.Code, " ", rec.Body); !strings.HasPrefix(got, tc.want) {
			t.Errorf("%s %s: got %q, want %q", tc.request, tc.body, got, tc.want)
		}
	}
}
