package authmethod

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"example.com/muster/internal/awsproof"
	"example.com/muster/internal/awsproof/stsmock"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// TestMain keeps the SDK away from the developer's settings and from the metadata service.
// Every method that these tests verify with has its endpoints on loopback.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_ENDPOINT_URL": "http://127.0.0.1:0",
	} {
		_ = os.Setenv(name, value)
	}
	m.Run()
}

const ours, theirs = "111111111111", "222222222222"

var webRole = stsmock.Principal{Account: ours, Role: "web", Session: "i-0abc"}

func awsMethod(endpoint string, c model.ACLAWSConfig) *model.ACLAuthMethod {
	if c.STSEndpoint, c.IAMEndpoint = endpoint, endpoint; c.BoundIAMPrincipalARNs == nil {
		c.BoundIAMPrincipalARNs = []string{webRole.ARN()}
	}
	return &model.ACLAuthMethod{Name: "m", Type: model.ACLAuthAWS, Config: model.NewACLAuthConfig(c)}
}

func signAs(t testing.TB, c stsmock.Credentials, o awsproof.Options) string {
	o.AccessKeyID, o.SecretAccessKey, o.SessionToken = c.AccessKeyID, c.SecretAccessKey, c.SessionToken
	return must(awsproof.Sign(t.Context(), o))
}

func altered(bearer string, change func(*awsproof.Request)) string {
	r := must(awsproof.Decode(bearer))
	change(&r)
	return r.Encode()
}

func TestOnlyABoundPrincipalOfTheBoundAccountIsTrusted(t *testing.T) {
	t.Parallel()
	sts, vs := stsmock.New(t), NewVerifiers()
	user := stsmock.Principal{Account: ours, User: "ops"}
	m, web := awsMethod(sts.URL, model.ACLAWSConfig{BoundIAMPrincipalARNs: []string{webRole.ARN(), user.ARN()}}), sts.Add(webRole)
	for _, o := range []awsproof.Options{{}, {Region: "eu-west-1"}, {STSEndpoint: sts.URL}} {
		id := must(vs.Verify(t.Context(), m, Proof{Bearer: signAs(t, web, o)}))
		want := map[string]string{"account_id": ours, "entity_id": webRole.ID(), "entity_name": "web", "session_name": "i-0abc"}
		if diff := cmp.Diff(want, id.Values); diff != "" || id.Subject != "aws:"+ours+":"+webRole.ID()+":i-0abc" || id.Expires.After(time.Now().Add(signatureLife)) {
			t.Error(diff, id)
		}
	}
	forged := web
	forged.SecretAccessKey = "guess"
	for name, tc := range map[string]struct {
		stsmock.Credentials
		refusal string
	}{
		"a user":                     {sts.Add(user), ""},
		"a role with a path":         {sts.Add(stsmock.Principal{Account: ours, Role: "web", Path: "/apps/"}), ""},
		"another account's namesake": {sts.Add(stsmock.Principal{Account: theirs, Role: "web", Session: "i-0abc"}), theirs + ":role/web is not trusted"},
		"a longer name":              {sts.Add(stsmock.Principal{Account: ours, Role: "web2"}), "not trusted"},
		"a user named as the role":   {sts.Add(stsmock.Principal{Account: ours, User: "web"}), "not trusted"},
		"a session named as it":      {sts.Add(stsmock.Principal{Account: ours, Role: "db", Session: "web"}), "not trusted"},
		"a wrong secret key":         {forged, "SignatureDoesNotMatch"},
	} {
		_, err := vs.Verify(t.Context(), m, Proof{Bearer: signAs(t, tc.Credentials, awsproof.Options{})})
		if wantError(t, name, err, rpc.Denied, tc.refusal); err != nil && strings.Contains(err.Error(), web.SessionToken) {
			t.Errorf("%s: the refusal holds the session token", name)
		}
	}
}

func TestAProofServesOnlyItsChallengeAndItsServer(t *testing.T) {
	t.Parallel()
	sts, vs := stsmock.New(t), NewVerifiers()
	m, web := awsMethod(sts.URL, model.ACLAWSConfig{ServerIDHeaderValue: "prod"}), sts.Add(webRole)
	login, join := signAs(t, web, awsproof.Options{ServerID: "prod"}), signAs(t, web, awsproof.Options{ServerID: "prod", Challenge: "c1"})
	set := func(bearer, name, value string) string {
		return altered(bearer, func(r *awsproof.Request) { r.Header.Set(name, value) })
	}
	stripped := altered(join, func(r *awsproof.Request) { r.Header.Del(awsproof.ChallengeHeader) })
	unlisted := set(stripped, "Authorization", strings.Replace(must(awsproof.Decode(join)).Header.Get("Authorization"), ";x-muster-challenge", "", 1))
	for name, tc := range map[string]struct{ bearer, challenge, refusal string }{
		"a login":                     {login, "", ""},
		"a join":                      {join, "c1", ""},
		"a join's proof for a login":  {join, "", "made for joining"},
		"the same without its header": {stripped, "", "is missing"},
		"and without its listing":     {unlisted, "", "SignatureDoesNotMatch"},
		"a login's proof for a join":  {login, "c1", "does not sign this challenge"},
		"a challenge added later":     {set(login, awsproof.ChallengeHeader, "c1"), "c1", "is not signed"},
		"another challenge":           {join, "c2", "does not sign this challenge"},
		"a challenge changed later":   {set(join, awsproof.ChallengeHeader, "c2"), "c2", "SignatureDoesNotMatch"},
		"another server's":            {signAs(t, web, awsproof.Options{ServerID: "test"}), "", "ServerIDHeaderValue"},
		"a server ID added later":     {set(signAs(t, web, awsproof.Options{}), awsproof.ServerIDHeader, "prod"), "", "ServerIDHeaderValue"},
	} {
		_, err := vs.Verify(t.Context(), m, Proof{tc.bearer, tc.challenge})
		wantError(t, name, err, rpc.Denied, tc.refusal)
	}
}

func TestAnIrregularRequestIsNeverSent(t *testing.T) {
	t.Parallel()
	sts, vs := stsmock.New(t), NewVerifiers()
	m, good := awsMethod(sts.URL, model.ACLAWSConfig{}), signAs(t, sts.Add(webRole), awsproof.Options{})
	type request = awsproof.Request
	for _, tc := range []struct {
		change  func(*request)
		refusal string
	}{
		{func(r *request) { r.Method = "GET" }, "must be POST"},
		{func(r *request) { r.URL += "?Action=AssumeRole" }, "no query string"},
		{func(r *request) { r.URL += "?" }, "no query string"},
		{func(r *request) { r.URL = sts.URL + "/?Action=AssumeRole" }, "no query string"},
		{func(r *request) { r.URL = sts.URL + "/other" }, "not an endpoint"},
		{func(r *request) { r.URL = "https://inside.test/" }, "not an endpoint"},
		{func(r *request) { r.Body = "Action=AssumeRole" }, "Action must be"},
		{func(r *request) { r.Body += "&Action=AssumeRole" }, "twice"},
		{func(r *request) { r.Body += "&action=AssumeRole" }, `may not hold "action"`},
		{func(r *request) { r.Body += ";Action=AssumeRole" }, "not a form"},
		{func(r *request) { r.Header.Set("Content-Type", "application/json") }, "Content-Type"},
		{func(r *request) { r.Header.Set("X-Amz-Target", "x") }, "AllowedSTSHeaderValues"},
		{func(r *request) { r.Header["authorization"] = r.Header["Authorization"] }, "one value"},
		{func(r *request) { r.Header.Set("X-Amz-Security-Token", "a\r\nHost: b") }, "one line"},
		{func(r *request) { r.Header.Del("Authorization") }, "no Signature Version 4"},
		{func(r *request) { r.Header.Set("X-Amz-Date", "20200101T000000Z") }, "from the server's clock"},
	} {
		_, err := vs.Verify(t.Context(), m, Proof{Bearer: altered(good, tc.change)})
		wantError(t, tc.refusal, err, rpc.Denied, tc.refusal)
	}
	if sts.Requests() != 0 {
		t.Errorf("%d of them reached STS", sts.Requests())
	}
}

// Nothing is sent here: route only chooses.
func TestOnlyAWSsOwnHostsAreChosen(t *testing.T) {
	t.Parallel()
	sts := must(newAWS(model.NewACLAuthConfig(model.ACLAWSConfig{BoundIAMPrincipalARNs: []string{webRole.ARN()}}))).sts
	for _, host := range strings.Fields(`sts.amazonaws.com sts.us-east-1.amazonaws.com sts.ap-southeast-7.amazonaws.com sts.il-central-1.amazonaws.com
		sts-fips.us-west-2.amazonaws.com sts.us-gov-west-1.amazonaws.com sts.cn-northwest-1.amazonaws.com.cn sts.eu-north-1.api.aws`) {
		if target, _, err := sts.route("https://" + host); err != nil || target != "https://"+host+"/" {
			t.Errorf("%s: %q, %v", host, target, err)
		}
	}
	for _, address := range strings.Fields(`https://sts.s3.amazonaws.com https://sts.s3-us-west-2.amazonaws.com https://sts.s3-external-1.amazonaws.com
		https://sts.bucket.s3.us-east-1.amazonaws.com https://sts.execute-api.us-east-1.amazonaws.com https://sts.us-east-1.elb.amazonaws.com
		https://sts.amazonaws.com.example.test https://sts.amazonaws.com@example.test https://u@sts.amazonaws.com https://stsxamazonaws.com https://xsts.amazonaws.com
		https://sts.amazonaws.com:8443 https://sts.amazonaws.com. http://sts.amazonaws.com https://sts.amazonaws.com/x https://sts.amazonaws.com/#x
		https:sts.amazonaws.com //sts.amazonaws.com https://iam.amazonaws.com https://127.0.0.1`) {
		if target, _, err := sts.route(address); err == nil {
			t.Errorf("%s would be sent to %s", address, target)
		}
	}
}

func TestOnlyAPlainAnswerFromSTSCounts(t *testing.T) {
	t.Parallel()
	sts := stsmock.New(t)
	bearer := signAs(t, sts.Add(webRole), awsproof.Options{})
	result := "<GetCallerIdentityResult><Arn>arn:aws:sts::" + ours + ":assumed-role/web/s</Arn><UserId>AROA1:s</UserId><Account>" + ours + "</Account></GetCallerIdentityResult>"
	answer := func(inside string) string {
		return "<GetCallerIdentityResponse>" + inside + "</GetCallerIdentityResponse>"
	}
	for _, tc := range []struct {
		status     int
		kind, body string
		code       rpc.Code
		refusal    string
		calls      int64
	}{
		{200, "text/xml", answer(result), 0, "", 1},
		{307, "text/xml", answer(result), rpc.Internal, "redirect", 2},
		{200, "application/json", `{"echo":"` + answer(result) + `"}`, rpc.Internal, "not the expected XML", 1},
		{200, "text/xml", "<AssumeRoleResponse>" + answer(result) + "</AssumeRoleResponse>", rpc.Internal, "not the expected XML", 1},
		{200, "text/xml", answer(result + result), rpc.Internal, "exactly one", 1},
		{200, "text/xml", answer(strings.Replace(result, ">"+ours, ">"+theirs, 1)), rpc.Denied, "disagree", 1},
		{200, "text/xml", answer(strings.Replace(result, "assumed-role/web/s", "federated-user/web", 1)), rpc.Denied, "neither", 1},
		{400, "text/xml", "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>", rpc.Internal, "Throttling", 2},
	} {
		var calls atomic.Int64
		odd := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			w.Header().Set("Content-Type", tc.kind)
			w.Header().Set("Location", sts.URL)
			w.WriteHeader(tc.status)
			_, _ = io.WriteString(w, tc.body)
		}))
		_, err := NewVerifiers().Verify(t.Context(), awsMethod(odd.URL, model.ACLAWSConfig{MaxRetries: 1}), Proof{Bearer: bearer})
		odd.Close()
		if wantError(t, tc.body, err, tc.code, tc.refusal); calls.Load() != tc.calls || sts.Requests() != 0 {
			t.Errorf("%s: %d calls, and %d where the redirect points", tc.body, calls.Load(), sts.Requests())
		}
	}
}

func TestEntityDetailsDescribeTheCallerAndNobodyElse(t *testing.T) {
	t.Parallel()
	sts, vs := stsmock.New(t), NewVerifiers()
	m := awsMethod(sts.URL, model.ACLAWSConfig{
		BoundIAMPrincipalARNs: []string{"arn:aws:iam::" + ours + ":role/apps/*"}, EnableIAMEntityDetails: true, IAMEntityTags: []string{"team", "absent"},
	})
	app := stsmock.Principal{Account: ours, Role: "app", Path: "/apps/", Tags: map[string]string{"team": "a<b", "unlisted": "x"}}
	details := awsproof.Options{STSEndpoint: sts.URL, IncludeEntity: true}
	good := signAs(t, sts.Add(app), details)
	id := must(vs.Verify(t.Context(), m, Proof{Bearer: good}))
	if id.Values["entity_path"] != "/apps/" || fmt.Sprint(under("entity_tags.", id.Values)) != "map[team:a<b]" {
		t.Error(id.Values)
	}
	for refusal, bearer := range map[string]string{
		"-aws-include-entity":               signAs(t, sts.Add(app), awsproof.Options{}),
		ours + ":role/web is not trusted":   signAs(t, sts.Add(webRole), details),
		theirs + ":role/app is not trusted": signAs(t, sts.Add(stsmock.Principal{Account: theirs, Role: "app", Path: "/apps/"}), details),
	} {
		_, err := vs.Verify(t.Context(), m, Proof{Bearer: bearer})
		wantError(t, refusal, err, rpc.Denied, refusal)
	}
	// A caller may sign any IAM request into its own proof, such as one about another role.
	v := must(newAWS(m.Config))
	other := awsproof.Caller{Partition: "aws", Account: ours, Name: "web", Session: "s", ID: webRole.ID()}
	_, err := v.addDetails(t.Context(), must(v.inspect(Proof{Bearer: good})), other, map[string]string{})
	wantError(t, "another role's details", err, rpc.Denied, "someone other than")
}

func FuzzSignedRequest(f *testing.F) {
	good := must(awsproof.Decode(signAs(f, stsmock.Credentials{AccessKeyID: "A", SecretAccessKey: "s"}, awsproof.Options{})))
	f.Add(good.URL, good.Body, "X-Other", "x")
	f.Add("https://sts.eu-west-1.amazonaws.com", "Action=GetCallerIdentity", "Authorization", good.Header.Get("Authorization"))
	v := must(newAWS(model.NewACLAuthConfig(model.ACLAWSConfig{BoundIAMPrincipalARNs: []string{webRole.ARN()}})))
	f.Fuzz(func(t *testing.T, address, body, name, value string) {
		r := awsproof.Request{Method: good.Method, URL: address, Body: body, Header: good.Header.Clone()}
		r.Header[name] = []string{value}
		// inspect sends nothing.
		req, err := v.inspect(Proof{Bearer: r.Encode()})
		if err != nil {
			return
		}
		u := must(url.Parse(req.target))
		if !stsHost.MatchString(u.Host) || u.RequestURI() != "/" || len(req.form) > 2 || fmt.Sprint(req.form["Action"]) != "[GetCallerIdentity]" {
			t.Errorf("%q would be sent to %s", req.body, u)
		}
	})
}
