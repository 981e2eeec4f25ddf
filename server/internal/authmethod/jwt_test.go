package authmethod

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/google/go-cmp/cmp"

	"example.com/muster/internal/jwtmock"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

type claims = jwtmock.Claims

func jwtMethod(c model.ACLJWTConfig) *model.ACLAuthMethod {
	return &model.ACLAuthMethod{Name: "m", Type: model.ACLAuthJWT, Config: model.NewACLAuthConfig(c)}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// wantError requires the code and the text or, if that is empty, no error.
func wantError(t *testing.T, what string, err error, code rpc.Code, text string) {
	t.Helper()
	if (text == "") != (err == nil) || (err != nil && (!rpc.Is(err, code) || !strings.Contains(err.Error(), text))) {
		t.Errorf("%s: got %v, want %q with code %d", what, err, text, code)
	}
}

func signWith(algorithm jose.SignatureAlgorithm, key any, payload string) string {
	return must(must(must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)).Sign([]byte(payload))).CompactSerialize())
}

func TestAJWTMustBeSignedCurrentAndMeantForThisCluster(t *testing.T) {
	t.Parallel()
	key, vs, now := jwtmock.NewKey(t), NewVerifiers(), time.Now().Unix()
	m := jwtMethod(model.ACLJWTConfig{JWTValidationPubKeys: []string{jwtmock.NewKey(t).PEM(), key.PEM()}, BoundIssuer: "ci", BoundAudiences: []string{"a", "b"}})
	with := func(name string, value any, more ...string) string {
		c := claims{"iss": "ci", "aud": "b", "sub": "job", name: value}
		for _, absent := range more {
			c[absent] = nil
		}
		return key.Sign(c)
	}
	good := with("x", 1)
	parts, encode := strings.Split(good, "."), func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }
	payload := string(must(base64.RawURLEncoding.DecodeString(parts[1])))
	for name, tc := range map[string]struct{ token, refusal string }{
		"good":                       {good + "\r\n", ""},
		"one audience of several":    {with("aud", []string{"z", "a"}), ""},
		"no exp, just issued":        {with("exp", nil), ""},
		"wrong audience":             {with("aud", "vault"), `audience "vault"`},
		"no audience":                {with("aud", nil), "BoundAudiences"},
		"audience in capitals":       {with("AUD", "b", "aud"), "BoundAudiences"},
		"wrong issuer":               {with("iss", "other"), `issuer "other"`},
		"expired":                    {with("exp", now-61), "expired at"},
		"not yet valid":              {with("nbf", now+3000), "not valid before"},
		"issued in the future":       {with("iat", now+3000), "not valid before"},
		"no exp, issued long ago":    {with("iat", now-211, "exp"), "expired at"},
		"no times":                   {with("iat", nil, "exp"), "none of iat, nbf and exp"},
		"exp as text":                {with("exp", "never"), "well-formed"},
		"exp twice":                  {key.SignText(`{"exp":1,` + payload[1:]), "well-formed"},
		"unsigned":                   {encode(`{"alg":"none"}`) + "." + parts[1] + ".", `algorithm is "none"`},
		"signature cut off":          {parts[0] + "." + parts[1] + ".", "error verifying token"},
		"claims changed":             {parts[0] + "." + encode(strings.Replace(payload, "job", "root", 1)) + "." + parts[2], "no known key"},
		"another key":                {jwtmock.NewKey(t).SignText(payload), "no known key"},
		"the public key as a secret": {signWith(jose.HS256, []byte(key.PEM()), payload), `algorithm is "HS256"`},
		"not a JWT":                  {"hunter2", "not a signed JWT"},
		"blank":                      {" \n", "is empty"},
	} {
		id, err := vs.Verify(t.Context(), m, Proof{Bearer: tc.token})
		if wantError(t, name, err, rpc.Denied, tc.refusal); err == nil && (id.Subject != `jwt:"ci":"job"` || !id.Expires.After(time.Now())) {
			t.Errorf("%s: %+v", name, id)
		} else if err != nil && strings.Contains(err.Error(), tc.token) {
			t.Errorf("%s: the refusal repeats the token", name)
		}
	}
	_, err := vs.Verify(t.Context(), m, Proof{Bearer: strings.Repeat("x", MaxBearer+1)})
	wantError(t, "too long", err, rpc.TooLarge, "limit")
	_, err = vs.Verify(t.Context(), jwtMethod(model.ACLJWTConfig{JWTValidationPubKeys: []string{key.PEM()}}), Proof{Bearer: good})
	wantError(t, "an audience where none is bound", err, rpc.Denied, "no BoundAudiences")
	_, err = vs.Verify(t.Context(), jwtMethod(model.ACLJWTConfig{JWTValidationPubKeys: []string{key.PEM()}, JWTSupportedAlgs: []string{"RS256"}}), Proof{Bearer: good})
	wantError(t, "an algorithm that is not listed", err, rpc.Denied, `algorithm is "ES256"`)
	if again := must(vs.Verify(t.Context(), m, Proof{Bearer: key.SignText(payload)})); again.ProofID != must(vs.Verify(t.Context(), m, Proof{Bearer: good})).ProofID {
		t.Error("another signature of the same claims is taken for another proof")
	}
}

func TestEveryKindOfKeyVerifies(t *testing.T) {
	t.Parallel()
	rsaKey, edKey := must(rsa.GenerateKey(rand.Reader, 2048)), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	asPEM := func(der []byte) string { return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})) }
	m := jwtMethod(model.ACLJWTConfig{JWTValidationPubKeys: []string{
		"\ufeff" + strings.ReplaceAll(asPEM(x509.MarshalPKCS1PublicKey(&rsaKey.PublicKey)), "\n", "\r\n"), asPEM(must(x509.MarshalPKIXPublicKey(edKey.Public()))),
	}})
	for algorithm, key := range map[jose.SignatureAlgorithm]any{jose.RS256: rsaKey, jose.PS512: rsaKey, jose.EdDSA: edKey} {
		_, err := NewVerifiers().Verify(t.Context(), m, Proof{Bearer: signWith(algorithm, key, fmt.Sprintf(`{"iat":%d}`, time.Now().Unix()))})
		wantError(t, string(algorithm), err, 0, "")
	}
}

func TestClaimsBecomeAttributes(t *testing.T) {
	t.Parallel()
	key := jwtmock.NewKey(t)
	m := jwtMethod(model.ACLJWTConfig{
		JWTValidationPubKeys: []string{key.PEM()},
		ClaimMappings:        map[string]string{"s": "s", "b": "b", "n": "n", "big": "big", "/k.io/a~1b/1": "deep", "absent": "absent"},
		ListClaimMappings:    map[string]string{"l": "l", "s": "one", "absent": "absent"},
	})
	id := must(NewVerifiers().Verify(t.Context(), m, Proof{Bearer: key.Sign(claims{
		"s": "Text", "b": true, "n": 7.9, "big": int64(9007199254740993), "k.io": claims{"a/b": []string{"x", "y"}}, "l": []any{"a", "", 3}, "unmapped": "x",
	})}))
	if diff := cmp.Diff(map[string]string{"value.s": "Text", "value.b": "true", "value.n": "7", "value.big": "9007199254740993", "value.deep": "y"}, id.Values) +
		cmp.Diff(map[string][]string{"list.l": {"a", "3"}, "list.one": {"Text"}}, id.Lists); diff != "" || id.Subject != "" {
		t.Error(diff, id.Subject)
	}
	_, err := NewVerifiers().Verify(t.Context(), m, Proof{Bearer: key.Sign(claims{"b": []string{"x"}})})
	wantError(t, "a list for a value", err, rpc.Denied, `the claim "b"`)
}

type handlerTransport struct{ http.HandlerFunc }

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Result(), nil
}

func TestRemoteKeysFollowTheIssuerAtABoundedRate(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		first, second := jwtmock.NewKey(t), jwtmock.NewKey(t)
		var published atomic.Pointer[string]
		var fetches atomic.Int64
		v := must(newJWT(`{"JWKSURL":"http://127.0.0.1:0/keys"}`))
		v.remote.client.Transport = handlerTransport{func(w http.ResponseWriter, _ *http.Request) {
			if fetches.Add(1); *published.Load() == "" {
				w.WriteHeader(http.StatusBadGateway)
			}
			fmt.Fprintf(w, `{"keys":[{"kty":"future"},{"kty":"oct","k":"c2VjcmV0"},%s]}`, *published.Load())
		}}
		try := func(what string, key jwtmock.Key, code rpc.Code, refusal string, wantFetches int64) {
			t.Helper()
			var wg sync.WaitGroup
			for range 10 {
				wg.Go(func() {
					_, err := v.verify(t.Context(), Proof{Bearer: key.Sign(nil)})
					wantError(t, what, err, code, refusal)
				})
			}
			wg.Wait()
			if synctest.Wait(); fetches.Load() != wantFetches {
				t.Errorf("%s: %d fetches, want %d", what, fetches.Load(), wantFetches)
			}
		}
		published.Store(new(first.JWK()))
		try("at first", first, 0, "", 1)
		try("an unknown key", second, rpc.Denied, "no known key", 1)
		<-time.After(refetchGap)
		try("an unknown key, later", second, rpc.Denied, "no known key", 2)
		published.Store(new(first.JWK() + "," + second.JWK()))
		<-time.After(refetchGap)
		try("a new key", second, 0, "", 3)
		published.Store(new(second.JWK()))
		<-time.After(keysFreshFor)
		try("a withdrawn key", first, rpc.Denied, "no known key", 4)
		published.Store(new(""))
		<-time.After(keysFreshFor)
		try("an outage", second, 0, "", 5)
		try("an unknown key in an outage", first, rpc.Internal, "status 502", 5)
		<-time.After(keysUsableFor)
		try("a long outage", second, rpc.Internal, "status 502", 6)
		published.Store(new(second.JWK()))
		<-time.After(refetchGap)
		try("after it", second, 0, "", 7)
	})
}

func certificateOf(s *httptest.Server) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))
}

func TestKeysAreFetchedWhenAMethodIsChecked(t *testing.T) {
	t.Parallel()
	key := jwtmock.NewKey(t)
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch self := "https://" + r.Host; r.URL.Path {
		case "/keys":
			fmt.Fprintf(w, `{"keys":[%s]}`, key.JWK())
		case "/.well-known/openid-configuration", "/other/.well-known/openid-configuration":
			fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":"%[1]s/keys"}`, self)
		case "/plain/.well-known/openid-configuration":
			fmt.Fprintf(w, `{"issuer":"%s/plain","jwks_uri":"http://%s/keys"}`, self, r.Host)
		case "/moved":
			http.Redirect(w, r, "/keys", http.StatusFound)
		case "/long":
			_, _ = io.WriteString(w, strings.Repeat(" ", maxReply+1))
		default:
			_, _ = io.WriteString(w, "{}")
		}
	}))
	defer issuer.Close()
	ca, vs := certificateOf(issuer), NewVerifiers()
	for want, c := range map[string]model.ACLJWTConfig{
		"error checking JWKSURL: its certificate": {JWKSURL: issuer.URL + "/keys"},
		"redirect":      {JWKSURL: issuer.URL + "/moved", JWKSCACert: ca},
		"longer than":   {JWKSURL: issuer.URL + "/long", JWKSCACert: ca},
		"not a key set": {JWKSURL: issuer.URL + "/home", JWKSCACert: ca},
		"error checking OIDCDiscoveryURL: its issuer differs": {OIDCDiscoveryURL: issuer.URL + "/other", OIDCDiscoveryCACert: ca},
		"not https": {OIDCDiscoveryURL: issuer.URL + "/plain", OIDCDiscoveryCACert: ca},
	} {
		wantError(t, "offline", Validate(jwtMethod(c)), 0, "")
		wantError(t, "online", vs.Check(t.Context(), jwtMethod(c)), rpc.Invalid, want)
	}
	m := jwtMethod(model.ACLJWTConfig{OIDCDiscoveryURL: issuer.URL + "/", OIDCDiscoveryCACert: ca})
	wantError(t, "discovery", vs.Check(t.Context(), m), 0, "")
	for iss, refusal := range map[string]string{issuer.URL: "", "https://other.test": "issuer"} {
		_, err := vs.Verify(t.Context(), m, Proof{Bearer: key.Sign(claims{"iss": iss})})
		wantError(t, iss, err, rpc.Denied, refusal)
	}
}

func TestAFaultyMethodIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	const role = `"BoundIAMPrincipalARNs":["arn:aws:iam::111111111111:role/web"]`
	for _, tc := range [][3]string{
		{"jwt", `{"jwks_url":"https://a.test","BOUNDAUDIENCES":["a"],"ClockSkewLeeway":"5s","ExpirationLeeway":-1}`, ""},
		{"oidc", `{}`, "Type should be one of"},
		{"jwt", ``, "exactly one of"},
		{"jwt", `{"JWKSURL":"https://a.test","OIDCDiscoveryURL":"https://a.test"}`, "exactly one of"},
		{"jwt", `{"JWKSURL":"https://a.test","BoundAudience":["a"]}`, `unknown field "boundaudience"`},
		{"jwt", `{"JWKSURL":"https://a.test","BoundAudiences":"a"}`, "must be of type []string"},
		{"jwt", `{"JWKSURL":"file:///etc/keys"}`, "JWKSURL must be a URL"},
		{"jwt", `{"JWKSURL":"https://a.test","JWKSCACert":"ca.pem"}`, "JWKSCACert must hold certificates"},
		{"jwt", `{"JWKSURL":"https://a.test","JWTSupportedAlgs":["none"]}`, `holds "none"`},
		{"jwt", `{"JWKSURL":"https://a.test","JWTSupportedAlgs":["HS256"]}`, `holds "HS256"`},
		{"jwt", `{"JWKSURL":"https://a.test","ClaimMappings":{"a":"x","b":"x"}}`, "a name of its own"},
		{"jwt", `{"JWTValidationPubKeys":["secret"]}`, "item 1 of"},
		{"kubernetes", `{}`, "Config.Host is required"},
		{"kubernetes", `{"Host":"http://a.test","CACert":"x","ServiceAccountJWT":"x"}`, "https://"},
		{"kubernetes", `{"Host":"a.test","CACert":"x","ServiceAccountJWT":"<hidden>"}`, "not a token"},
		{"kubernetes", `{"Host":"a.test","CACert":"x","ReviewerTokenFile":"token"}`, "unknown field"},
		{"aws-iam", `{` + role + `}`, ""},
		{"aws-iam", `{}`, "BoundIAMPrincipalARNs is required"},
		{"aws-iam", `{` + role + `,"IAMEntityTags":["a"]}`, "needs EnableIAMEntityDetails"},
		{"aws-iam", `{` + role + `,"STSEndpoint":"https://a.test/?x"}`, "no query string"},
		{"aws-iam", `{"BoundIAMPrincipalARNs":["arn:aws:iam::111111111111:role/*"]}`, "wildcard or a path"},
		{"aws-iam", `{"BoundIAMPrincipalARNs":["arn:aws:iam::*"],"EnableIAMEntityDetails":true}`, "ACCOUNT"},
		{"aws-iam", `{"BoundIAMPrincipalARNs":["arn:aws:iam::*:role/web"],"EnableIAMEntityDetails":true}`, "ACCOUNT"},
	} {
		wantError(t, tc[1], Validate(&model.ACLAuthMethod{Name: "m", Type: tc[0], Config: model.ACLAuthConfig(tc[1])}), rpc.Invalid, tc[2])
	}
}
