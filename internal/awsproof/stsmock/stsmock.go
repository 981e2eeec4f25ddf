// Package stsmock stands in for STS and IAM in tests. It answers only requests whose Signature Version 4 is right.
package stsmock

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
)

// Principal is a session of a Role, or a User.
type Principal struct {
	Account, Role, User, Session string
	// Path defaults to "/".
	Path string
	Tags map[string]string
}

// ARN is that of the role or the user.
func (p Principal) ARN() string {
	return fmt.Sprintf("arn:aws:iam::%s:%s%s%s", p.Account, strings.ToLower(p.kind()), cmp.Or(p.Path, "/"), p.Role+p.User)
}

func (p Principal) kind() string {
	if p.Role != "" {
		return "Role"
	}
	return "User"
}

// ID is the unique ID of the role or the user.
func (p Principal) ID() string { return fmt.Sprintf("AROA%.8X", sha256.Sum256([]byte(p.ARN()))) }

// Credentials are a Principal's keys.
type Credentials struct{ AccessKeyID, SecretAccessKey, SessionToken string }

// Env gives the keys to a program, and keeps it away from the metadata service.
func (c Credentials) Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + c.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + c.SecretAccessKey, "AWS_SESSION_TOKEN=" + c.SessionToken,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

type holder struct {
	Principal
	Credentials
}

// Server serves both APIs on loopback until its test ends.
type Server struct {
	URL string

	mu       sync.Mutex
	holders  map[string]holder
	requests int
}

// New starts a Server that knows nobody.
func New(t testing.TB) *Server {
	s := &Server{holders: map[string]holder{}}
	listener := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(listener.Close)
	s.URL = listener.URL
	return s
}

// Add returns new keys for p.
func (s *Server) Add(p Principal) Credentials {
	c := Credentials{AccessKeyID: "AKIA" + rand.Text()[:16], SecretAccessKey: rand.Text()}
	if p.Role != "" {
		p.Session, c.SessionToken = cmp.Or(p.Session, "session"), rand.Text()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders[c.AccessKeyID] = holder{p, c}
	return c
}

// Requests counts all that have arrived.
func (s *Server) Requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	w.Header().Set("Content-Type", "text/xml")
	refuse := func(status int, code string) {
		w.WriteHeader(status)
		// Like AWS's, the message quotes the request.
		fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code, html.EscapeString(fmt.Sprint(r.Header)))
	}
	sig := parseSignature(r.Header.Get("Authorization"))
	caller, known := s.holders[sig.keyID]
	form, _ := url.ParseQuery(string(body))
	switch action := sig.service + ":" + form.Get("Action"); {
	case !known || r.Header.Get("X-Amz-Security-Token") != caller.SessionToken:
		refuse(http.StatusForbidden, "InvalidClientTokenId")
	case !sig.covers(r, body, caller.SecretAccessKey):
		refuse(http.StatusForbidden, "SignatureDoesNotMatch")
	case action == "sts:GetCallerIdentity":
		caller.writeIdentity(w)
	case action == "iam:GetRole" || action == "iam:GetUser":
		for _, h := range s.holders {
			if h.Account == caller.Account && h.Role == form.Get("RoleName") && h.User == form.Get("UserName") {
				h.writeEntity(w)
				return
			}
		}
		refuse(http.StatusNotFound, "NoSuchEntity")
	default:
		refuse(http.StatusBadRequest, "InvalidAction")
	}
}

func (p Principal) writeIdentity(w io.Writer) {
	arn, id := p.ARN(), p.ID()
	if p.Role != "" {
		arn, id = fmt.Sprintf("arn:aws:sts::%s:assumed-role/%s/%s", p.Account, p.Role, p.Session), id+":"+p.Session
	}
	fmt.Fprintf(w, `<GetCallerIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><GetCallerIdentityResult>`+
		`<Arn>%s</Arn><UserId>%s</UserId><Account>%s</Account></GetCallerIdentityResult></GetCallerIdentityResponse>`, arn, id, p.Account)
}

func (p Principal) writeEntity(w io.Writer) {
	var tags strings.Builder
	for key, value := range p.Tags {
		fmt.Fprintf(&tags, "<member><Key>%s</Key><Value>%s</Value></member>", html.EscapeString(key), html.EscapeString(value))
	}
	fmt.Fprintf(w, `<Get%[1]sResponse xmlns="https://iam.amazonaws.com/doc/2010-05-08/"><Get%[1]sResult><%[1]s><Path>%[2]s</Path><Arn>%[3]s</Arn>`+
		`<%[1]sName>%[4]s</%[1]sName><%[1]sId>%[5]s</%[1]sId><Tags>%[6]s</Tags></%[1]s></Get%[1]sResult></Get%[1]sResponse>`,
		p.kind(), cmp.Or(p.Path, "/"), p.ARN(), p.Role+p.User, p.ID(), tags.String())
}
