package awsproof

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"example.com/muster/internal/awsconf"
)

const signTimeout = 20 * time.Second

// Options say what to sign, and with what. All may be empty.
type Options struct {
	Challenge string
	// Region defaults to the SDK's, then to the instance's if its role is used, and then to the global endpoint.
	Region      string
	STSEndpoint string
	ServerID    string
	// IncludeEntity adds a request for the role's or user's details. It costs one call to STS, to learn the name.
	IncludeEntity bool
	// These replace the SDK's chain of credentials.
	AccessKeyID, SecretAccessKey, SessionToken string
}

// Sign returns a proof of the caller's identity. It is a secret for the 15 minutes that it lasts.
func Sign(ctx context.Context, o Options) (bearer string, err error) {
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	cfg, creds, err := load(ctx, o)
	if err != nil {
		return "", err
	}
	endpoint := o.STSEndpoint
	if endpoint == "" {
		found, err := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, sts.EndpointParameters{Region: aws.String(cmp.Or(cfg.Region, "aws-global"))})
		if err != nil {
			return "", fmt.Errorf("the region %.40q has no STS endpoint: %w", cfg.Region, err)
		}
		endpoint = found.URI.String()
	}
	if cfg.Region == "" || cfg.Region == "aws-global" {
		cfg.Region = "us-east-1"
	}
	header := http.Header{}
	for name, value := range map[string]string{ChallengeHeader: o.Challenge, ServerIDHeader: o.ServerID} {
		if value != "" {
			header.Set(name, value)
		}
	}
	if o.IncludeEntity {
		entity, err := signEntity(ctx, cfg, creds, o.STSEndpoint)
		if err != nil {
			return "", err
		}
		entity.embedIn(header)
	}
	r, err := sign(ctx, creds, "sts", cfg.Region, endpoint, url.Values{"Action": {"GetCallerIdentity"}, "Version": {"2011-06-15"}}, header)
	if err != nil {
		return "", err
	}
	return r.Encode(), nil
}

func load(ctx context.Context, o Options) (aws.Config, aws.Credentials, error) {
	creds := aws.Credentials{AccessKeyID: o.AccessKeyID, SecretAccessKey: o.SecretAccessKey, SessionToken: o.SessionToken}
	given := creds != aws.Credentials{}
	if given && !creds.HasKeys() {
		return aws.Config{}, creds, errors.New("give both the AWS access key ID and the secret access key, or neither")
	}
	cfg, err := awsconf.Load(ctx, config.WithRegion(o.Region))
	if err != nil {
		return cfg, creds, fmt.Errorf("load the AWS configuration: %w", err)
	}
	if !given {
		creds, err = cfg.Credentials.Retrieve(ctx)
	}
	if errors.As(err, new(*processcreds.ProviderError)) {
		err = errors.New("the profile's credential_process failed") // the SDK's message quotes its output
	}
	if err != nil {
		return cfg, creds, fmt.Errorf("no AWS credentials (%w); give the instance or task an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", err)
	}
	if cfg.Region == "" && creds.Source == ec2rolecreds.ProviderName {
		if own, err := imds.NewFromConfig(cfg).GetRegion(ctx, nil); err == nil {
			cfg.Region = own.Region
		}
	}
	cfg.Credentials = credentials.StaticCredentialsProvider{Value: creds}
	return cfg, creds, nil
}

func signEntity(ctx context.Context, cfg aws.Config, creds aws.Credentials, endpoint string) (Request, error) {
	self, err := sts.NewFromConfig(cfg, func(o *sts.Options) {
		if endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
	}).GetCallerIdentity(ctx, nil)
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		err = errors.New(refusal.ErrorCode()) // the message may quote the session token
	}
	if err != nil {
		return Request{}, fmt.Errorf("ask STS for this role's name: %w", err)
	}
	who, err := ParseCaller(aws.ToString(self.Arn), aws.ToString(self.UserId), aws.ToString(self.Account))
	if err != nil {
		return Request{}, err
	}
	region, host := "us-east-1", "iam.amazonaws.com"
	switch who.Partition {
	case "aws-cn":
		region, host = "cn-north-1", "iam.cn-north-1.amazonaws.com.cn"
	case "aws-us-gov":
		region, host = "us-gov-west-1", "iam.us-gov.amazonaws.com"
	}
	action, parameter := who.Lookup()
	return sign(ctx, creds, "iam", region, "https://"+host, url.Values{"Action": {action}, "Version": {"2010-05-08"}, parameter: {who.Name}}, http.Header{})
}

func sign(ctx context.Context, creds aws.Credentials, service, region, endpoint string, form url.Values, header http.Header) (Request, error) {
	body := form.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(body))
	if err != nil || req.URL.Host == "" {
		return Request{}, errors.New("the STS endpoint must be a URL, such as https://sts.eu-west-1.amazonaws.com")
	}
	req.URL.Path, req.Header = cmp.Or(req.URL.Path, "/"), header
	header.Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	sum := sha256.Sum256([]byte(body))
	err = v4.NewSigner().SignHTTP(ctx, creds, req, hex.EncodeToString(sum[:]), service, region, time.Now())
	return Request{Method: req.Method, URL: req.URL.String(), Body: body, Header: req.Header}, err
}
