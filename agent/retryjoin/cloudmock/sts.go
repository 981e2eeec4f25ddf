package cloudmock

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

// AssumedKeyID is the access key of every role that STS hands out.
const AssumedKeyID = "ASIAMOCKASSUMED"

// STS lets a signed caller, or the holder of any web identity token, assume any role.
type STS struct{ *Server }

// NewSTS starts the mock.
func NewSTS(t testing.TB) *STS {
	m := &STS{}
	m.Server = Serve(t, m.assume)
	m.RefuseWith(refuseAsSTS)
	return m
}

// Env points the SDK at the mock.
func (m *STS) Env() []string { return []string{"AWS_ENDPOINT_URL_STS=" + m.URL} }

func refuseAsSTS(w http.ResponseWriter, status int, _ string) {
	w.WriteHeader(status)
	fmt.Fprint(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>not authorized</Message></Error></ErrorResponse>")
}

func (m *STS) assume(w http.ResponseWriter, r *http.Request) {
	action := r.FormValue("Action")
	proven := action == "AssumeRole" && signedFor(r, "sts") != "" || action == "AssumeRoleWithWebIdentity" && r.FormValue("WebIdentityToken") != ""
	if !proven || r.FormValue("RoleArn") == "" || r.FormValue("RoleSessionName") == "" {
		refuseAsSTS(w, http.StatusForbidden, "")
		return
	}
	fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>
		<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
		action, AssumedKeyID, RoleSecret, RoleToken, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}
