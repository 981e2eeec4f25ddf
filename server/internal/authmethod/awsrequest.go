package authmethod

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/awsproof"
)

// signatureLife is how far from its date AWS accepts a signature.
const signatureLife = 15 * time.Minute

// Customers own some names under amazonaws.com, such as sts.s3-us-west-2, so the shape of a region is spelled out.
const awsRegion = `[a-z]{2}(-gov)?-(central|(north|south)(east|west)?|east|west)-[1-9][0-9]?`

var (
	stsHost = regexp.MustCompile(`^(sts\.amazonaws\.com|sts(-fips)?\.` + awsRegion + `\.(amazonaws\.com|api\.aws)|sts\.cn-[a-z]+-[1-9]\.amazonaws\.com\.cn)$`)
	iamHost = regexp.MustCompile(`^(iam(-fips)?\.amazonaws\.com|iam\.global\.api\.aws|iam\.us-gov\.amazonaws\.com|iam\.cn-north-1\.amazonaws\.com\.cn)$`)

	authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=\w+/[0-9]{8}/[a-z0-9-]+/([a-z]+)/aws4_request, ?SignedHeaders=([a-z0-9;-]+), ?Signature=([0-9a-f]{64})$`)
)

// awsService is where the server is willing to send a caller's request.
type awsService struct {
	name  string
	hosts *regexp.Regexp
	// endpoint, if configured, gets every request.
	endpoint *url.URL
	// extraHeaders are allowed besides the usual ones, in lower case.
	extraHeaders []string
}

// signedRequest is rebuilt from the parts of a caller's request that passed inspection.
type signedRequest struct {
	target, host string
	// header holds Authorization, and otherwise only what is signed or is a session token.
	header    http.Header
	body      string
	form      url.Values
	signature string
	date      time.Time
}

func (s awsService) inspect(r awsproof.Request, now time.Time) (*signedRequest, error) {
	out := &signedRequest{body: r.Body}
	if r.Method != http.MethodPost {
		return nil, errors.New("its method must be POST")
	}
	var err error
	if out.target, out.host, err = s.route(r.URL); err != nil {
		return nil, err
	}
	if out.form, err = url.ParseQuery(r.Body); err != nil {
		return nil, errors.New("its body is not a form")
	}
	if err := s.takeHeaders(r.Header, out); err != nil {
		return nil, err
	}
	if out.date, err = time.Parse("20060102T150405Z", out.header.Get("X-Amz-Date")); err != nil {
		return nil, errors.New("it needs a signed X-Amz-Date")
	}
	if now.Sub(out.date).Abs() >= signatureLife {
		return nil, fmt.Errorf("it is dated %s, more than %s from the server's clock", out.date.Format(time.RFC3339), signatureLife)
	}
	return out, nil
}

// route returns the URL to send to, and the Host that was signed.
func (s awsService) route(text string) (target, host string, _ error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.User != nil || u.Opaque != "":
		return "", "", errors.New("its URL is malformed")
	// AWS lets a query override the body.
	case strings.ContainsAny(text, "?#"):
		return "", "", errors.New("its URL must have no query string")
	case s.endpoint != nil && u.Host == s.endpoint.Host && strings.Trim(u.Path, "/") == strings.Trim(s.endpoint.Path, "/"):
		return s.endpoint.String(), u.Host, nil
	case u.Scheme != "https" || !s.hosts.MatchString(u.Host) || (u.Path != "" && u.Path != "/"):
		return "", "", fmt.Errorf("%.100q is not an endpoint of %s, nor the method's %[2]sEndpoint", u.Host+u.Path, strings.ToUpper(s.name))
	case s.endpoint != nil:
		return s.endpoint.String(), u.Host, nil
	}
	return "https://" + u.Host + "/", u.Host, nil
}

func (s awsService) takeHeaders(given http.Header, out *signedRequest) error {
	all := map[string]string{}
	for name, values := range given {
		name = lowerASCII(name)
		if _, twice := all[name]; twice || len(values) != 1 || strings.ContainsFunc(values[0], func(r rune) bool { return r < ' ' || r == 0x7f }) {
			return fmt.Errorf("the header %.64q must have one value, on one line", name)
		}
		if strings.HasPrefix(name, "x-amz-") && !s.allows(name) {
			return fmt.Errorf("the header %.64q is not among the method's AllowedSTSHeaderValues", name)
		}
		all[name] = values[0]
	}
	parts := authorization.FindStringSubmatch(all["authorization"])
	if parts == nil || parts[1] != s.name {
		return fmt.Errorf("it has no Signature Version 4 for %s", strings.ToUpper(s.name))
	}
	signed := strings.Split(parts[2], ";")
	if !slices.Contains(signed, "host") {
		return errors.New("its Host is not signed")
	}
	if _, has := all[lowerASCII(awsproof.ChallengeHeader)]; has && !slices.Contains(signed, lowerASCII(awsproof.ChallengeHeader)) {
		return fmt.Errorf("its %s is not signed", awsproof.ChallengeHeader)
	}
	out.signature, out.header = parts[3], http.Header{"Authorization": {all["authorization"]}}
	for _, name := range signed {
		switch value, has := all[name]; {
		case name == "host" || name == "content-length":
		case !has || !s.allows(name):
			return fmt.Errorf("the signed header %.64q is missing, or is not among the method's AllowedSTSHeaderValues", name)
		default:
			out.header.Set(name, value)
		}
	}
	if token, has := all["x-amz-security-token"]; has {
		out.header.Set("X-Amz-Security-Token", token)
	}
	// Any other type would have AWS read the body in another way than it was read here.
	kind := strings.ReplaceAll(lowerASCII(all["content-type"]), " ", "")
	if strings.TrimSuffix(kind, ";charset=utf-8") != "application/x-www-form-urlencoded" {
		return errors.New("its Content-Type must be application/x-www-form-urlencoded")
	}
	out.header.Set("Content-Type", all["content-type"])
	return nil
}

func (s awsService) allows(name string) bool {
	switch name {
	case "content-type", "user-agent", "accept-encoding", "amz-sdk-invocation-id", "amz-sdk-request", "x-amz-user-agent",
		"x-amz-algorithm", "x-amz-content-sha256", "x-amz-credential", "x-amz-date", "x-amz-security-token", "x-amz-signature", "x-amz-signedheaders",
		lowerASCII(awsproof.ChallengeHeader):
		return true
	}
	return strings.HasPrefix(name, "x-consul-iam-") || slices.Contains(s.extraHeaders, name)
}

// only checks that the form asks for the action, and holds no other keys than these, once each.
func (r *signedRequest) only(action string, keys ...string) error {
	for key, values := range r.form {
		if len(values) != 1 || (key != "Action" && key != "Version" && !slices.Contains(keys, key)) {
			return fmt.Errorf("its body may not hold %.40q, or holds it twice", key)
		}
	}
	if r.form.Get("Action") != action {
		return fmt.Errorf("its Action must be %s", action)
	}
	return nil
}

// lowerASCII leaves other letters alone, some of which strings.ToLower would turn into ASCII.
func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}
