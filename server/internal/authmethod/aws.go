package authmethod

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/awsproof"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	maxAWSRetries = 5
	awsRetryGap   = 200 * time.Millisecond
)

// boundARN never lets a wildcard reach the account.
var boundARN = regexp.MustCompile(`^arn:aws[a-z-]*:iam::[0-9]{12}:(\*|(role|user)/([^*]+|[^*]*\*))$`)

type awsVerifier struct {
	config   model.ACLAWSConfig
	sts, iam awsService
	client   *http.Client
}

func newAWS(text model.ACLAuthConfig) (*awsVerifier, error) {
	c, err := text.AWS()
	switch {
	case err != nil:
		return nil, err
	case len(c.BoundIAMPrincipalARNs) == 0:
		return nil, errors.New("BoundIAMPrincipalARNs is required and must have at least 1 entry")
	case len(c.IAMEntityTags) > 0 && !c.EnableIAMEntityDetails:
		return nil, errors.New("IAMEntityTags needs EnableIAMEntityDetails")
	}
	for _, arn := range c.BoundIAMPrincipalARNs {
		switch {
		case !boundARN.MatchString(arn):
			return nil, fmt.Errorf("BoundIAMPrincipalARNs holds %.200q; write arn:aws:iam::ACCOUNT:role/NAME or user/NAME, with a * only at the end", arn)
		case !c.EnableIAMEntityDetails && (strings.HasSuffix(arn, "*") || strings.Count(arn, "/") > 1):
			return nil, fmt.Errorf("%.200q has a wildcard or a path; leave that out, or set EnableIAMEntityDetails", arn)
		}
	}
	v := &awsVerifier{config: c, sts: awsService{name: "sts", hosts: stsHost}, iam: awsService{name: "iam", hosts: iamHost}}
	for _, name := range c.AllowedSTSHeaderValues {
		v.sts.extraHeaders = append(v.sts.extraHeaders, lowerASCII(name))
	}
	v.iam.extraHeaders = v.sts.extraHeaders
	if v.sts.endpoint, err = parseEndpoint("STSEndpoint", c.STSEndpoint); err != nil {
		return nil, err
	}
	if v.iam.endpoint, err = parseEndpoint("IAMEndpoint", c.IAMEndpoint); err != nil {
		return nil, err
	}
	v.client, err = newClient("", "")
	return v, err
}

func parseEndpoint(setting, text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	if strings.ContainsAny(text, "?#") {
		return nil, fmt.Errorf("%s must have no query string", setting)
	}
	return parseURL(setting, text, "https", "http")
}

func (v *awsVerifier) attributes() []string {
	names := []string{"account_id", "entity_id", "entity_name", "session_name"}
	if v.config.EnableIAMEntityDetails {
		names = append(names, "entity_path")
	}
	for _, tag := range v.config.IAMEntityTags {
		names = append(names, "entity_tags."+tag)
	}
	return names
}

func (v *awsVerifier) verify(ctx context.Context, p Proof) (Identity, error) {
	req, err := v.inspect(p)
	if err != nil {
		return Identity{}, refused("the signed STS request is not acceptable: %v", err)
	}
	who, err := v.identify(ctx, req)
	if err != nil {
		return Identity{}, err
	}
	id := Identity{
		Subject: "aws:" + who.Account + ":" + who.ID, Expires: req.date.Add(signatureLife), ProofID: proofID([]byte(req.signature)),
		Values: map[string]string{"account_id": who.Account, "entity_id": who.ID, "entity_name": who.Name},
	}
	if who.Session != "" {
		id.Subject += ":" + who.Session
		id.Values["session_name"] = who.Session
	}
	arn := who.ARN("/")
	// A stranger's account is refused before IAM is asked.
	inAccount := func(bound string) bool { return strings.HasPrefix(bound, who.AccountARN()) }
	if v.config.EnableIAMEntityDetails && slices.ContainsFunc(v.config.BoundIAMPrincipalARNs, inAccount) {
		if arn, err = v.addDetails(ctx, req, who, id.Values); err != nil {
			return Identity{}, err
		}
	}
	for _, bound := range v.config.BoundIAMPrincipalARNs {
		if prefix, wild := strings.CutSuffix(bound, "*"); inAccount(bound) && (arn == bound || (wild && strings.HasPrefix(arn, prefix))) {
			return id, nil
		}
	}
	return Identity{}, refused("IAM principal %s is not trusted: it is not among the method's BoundIAMPrincipalARNs", arn)
}

func (v *awsVerifier) inspect(p Proof) (*signedRequest, error) {
	given, err := awsproof.Decode(p.Bearer)
	if err != nil {
		return nil, err
	}
	req, err := v.sts.inspect(given, time.Now())
	if err != nil {
		return nil, err
	}
	switch challenge := req.header.Values(awsproof.ChallengeHeader); {
	case p.Challenge == "" && challenge != nil:
		return nil, errors.New("it was made for joining, and cannot be used to log in")
	case p.Challenge != "" && !slices.Equal(challenge, []string{p.Challenge}):
		return nil, fmt.Errorf("it does not sign this challenge in %s", awsproof.ChallengeHeader)
	case v.config.ServerIDHeaderValue != "" && req.header.Get(awsproof.ServerIDHeader) != v.config.ServerIDHeaderValue:
		return nil, fmt.Errorf("it does not sign the method's ServerIDHeaderValue in %s", awsproof.ServerIDHeader)
	}
	return req, req.only("GetCallerIdentity")
}

func (v *awsVerifier) identify(ctx context.Context, req *signedRequest) (awsproof.Caller, error) {
	// The fields are lists so that a second result, however it got there, is noticed.
	var answer struct {
		XMLName xml.Name `xml:"GetCallerIdentityResponse"`
		Results []struct {
			ARN     []string `xml:"Arn"`
			UserID  []string `xml:"UserId"`
			Account []string
		} `xml:"GetCallerIdentityResult"`
	}
	if err := askAWS(ctx, v, "STS", req, &answer); err != nil {
		return awsproof.Caller{}, err
	}
	if r := answer.Results; len(r) != 1 || len(r[0].ARN) != 1 || len(r[0].UserID) != 1 || len(r[0].Account) != 1 {
		return awsproof.Caller{}, undecided("STS", errors.New("its answer does not hold exactly one identity"))
	}
	result := answer.Results[0]
	who, err := awsproof.ParseCaller(result.ARN[0], result.UserID[0], result.Account[0])
	if err != nil {
		return who, refused("%v", err)
	}
	// China's regions have other operators, who must not speak for the rest.
	if v.sts.endpoint == nil && strings.HasSuffix(req.host, ".cn") != (who.Partition == "aws-cn") {
		return who, refused("%s cannot vouch for the partition %s", req.host, who.Partition)
	}
	return who, nil
}

type iamEntity struct {
	ARN    string `xml:"Arn"`
	Path   string
	RoleID string                        `xml:"RoleId"`
	UserID string                        `xml:"UserId"`
	Tags   []struct{ Key, Value string } `xml:"Tags>member"`
}

// addDetails sends the IAM request that travels inside the STS one, and returns the caller's whole ARN.
func (v *awsVerifier) addDetails(ctx context.Context, outer *signedRequest, who awsproof.Caller, values map[string]string) (string, error) {
	given, err := awsproof.EntityRequest(outer.header)
	var req *signedRequest
	if err == nil {
		req, err = v.iam.inspect(given, time.Now())
	}
	if action, key := who.Lookup(); err == nil {
		err = req.only(action, key)
	}
	if err != nil {
		return "", refused("the method has EnableIAMEntityDetails, and the signed IAM request is not acceptable: %v", err)
	}
	var answer struct {
		Roles []iamEntity `xml:"GetRoleResult>Role"`
		Users []iamEntity `xml:"GetUserResult>User"`
	}
	if err := askAWS(ctx, v, "IAM", req, &answer); err != nil {
		return "", err
	}
	found := slices.Concat(answer.Roles, answer.Users)
	if len(found) != 1 || found[0].RoleID+found[0].UserID != who.ID || found[0].ARN != who.ARN(found[0].Path) {
		return "", refused("the signed IAM request describes someone other than %s", who.ARN("/"))
	}
	values["entity_path"] = found[0].Path
	for _, tag := range found[0].Tags {
		if slices.Contains(v.config.IAMEntityTags, tag.Key) {
			values["entity_tags."+tag.Key] = tag.Value
		}
	}
	return found[0].ARN, nil
}

func askAWS[T any](ctx context.Context, v *awsVerifier, service string, signed *signedRequest, into *T) error {
	for retries := min(v.config.MaxRetries, maxAWSRetries); ; retries-- {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, signed.target, strings.NewReader(signed.body))
		if err != nil {
			return undecided(service, errors.New("its URL is malformed"))
		}
		req.Host, req.Header = signed.host, signed.header
		got, err := exchange(v.client, req)
		switch code := errorCode(got.body); {
		case err != nil:
		case got.status == http.StatusOK:
			if !strings.HasPrefix(got.contentType, "text/xml") || xml.NewDecoder(bytes.NewReader(got.body)).Decode(into) != nil {
				return undecided(service, errors.New("its answer is not the expected XML"))
			}
			return nil
		case got.status/100 == 4 && got.status != http.StatusTooManyRequests && !strings.HasPrefix(code, "Throttling"):
			return refused("%s refuses the request with status %d (%s)", service, got.status, code)
		default:
			err = fmt.Errorf("it answered with status %d (%s)", got.status, code)
		}
		if retries <= 0 || ctx.Err() != nil {
			return undecided(service, err)
		}
		notify.Sleep(ctx, awsRetryGap, nil)
	}
}

// errorCode leaves out AWS's message, which may quote the request with its session token.
func errorCode(body []byte) string {
	var failure struct {
		Code string `xml:"Error>Code"`
	}
	if xml.Unmarshal(body, &failure) != nil || !acl.ValidIdentity(failure.Code) {
		failure.Code = ""
	}
	return cmp.Or(failure.Code, "no error code")
}
