// Package awsproof makes and reads the proof of an AWS identity: a signed sts:GetCallerIdentity that is
// not sent to AWS, but handed to a server, which sends it and so learns who signed.
package awsproof

import (
	"encoding/json"
	"errors"
	"net/http"
)

// The headers that tie a proof to its purpose.
const (
	ChallengeHeader = "X-Muster-Challenge"
	ServerIDHeader  = "X-Consul-IAM-ServerID"

	// entityHeader begins the names of the four headers that carry a second request, for IAM.
	entityHeader = "X-Consul-IAM-GetEntity-"
)

// Request is a signed request. Nothing in one that was decoded can be trusted.
type Request struct {
	Method, URL, Body string
	Header            http.Header
}

// bearer is Consul's format. The byte fields are in base64.
type bearer struct {
	Method  string `json:"iam_http_request_method"`
	URL     []byte `json:"iam_request_url"`
	Body    []byte `json:"iam_request_body"`
	Headers []byte `json:"iam_request_headers"`
}

// Encode returns r as a bearer token.
func (r Request) Encode() string {
	text, _ := json.Marshal(bearer{r.Method, []byte(r.URL), []byte(r.Body), r.headerJSON()}) // these types always encode
	return string(text)
}

func (r Request) headerJSON() []byte {
	text, _ := json.Marshal(r.Header)
	return text
}

// Decode reads a bearer token.
func Decode(text string) (r Request, _ error) {
	var b bearer
	if json.Unmarshal([]byte(text), &b) != nil || json.Unmarshal(b.Headers, &r.Header) != nil {
		return Request{}, errors.New("it is not what 'agent login -aws-auto-bearer-token' sends")
	}
	r.Method, r.URL, r.Body = b.Method, string(b.URL), string(b.Body)
	return r, nil
}

// EntityRequest returns the IAM request within the headers of an STS request.
func EntityRequest(h http.Header) (Request, error) {
	r := Request{Method: h.Get(entityHeader + "Method"), URL: h.Get(entityHeader + "URL"), Body: h.Get(entityHeader + "Body")}
	if json.Unmarshal([]byte(h.Get(entityHeader+"Headers")), &r.Header) != nil {
		return Request{}, errors.New("it is missing; log in with -aws-include-entity")
	}
	return r, nil
}

func (r Request) embedIn(h http.Header) {
	h.Set(entityHeader+"Method", r.Method)
	h.Set(entityHeader+"URL", r.URL)
	h.Set(entityHeader+"Body", r.Body)
	h.Set(entityHeader+"Headers", string(r.headerJSON()))
}
