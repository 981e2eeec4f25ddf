package backup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"example.com/muster/internal/awsconf"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/safetext"
)

// S3Options add to what the SDK finds in the environment and in its files.
type S3Options struct {
	Region, Endpoint string
	PathStyle        bool
	// ServerSideEncryption is AES256 or aws:kms. If it is empty, the bucket's default applies.
	ServerSideEncryption, KMSKeyID string
}

// Check returns the name of the first option that is wrong, and an error that completes a sentence about it.
func (o S3Options) Check() (option string, _ error) {
	u, err := url.Parse(o.Endpoint)
	switch sse := o.ServerSideEncryption; {
	// The region becomes part of the host name that requests are sent to.
	case strings.Trim(o.Region, "abcdefghijklmnopqrstuvwxyz0123456789-") != "":
		return "region", errors.New("must be a name such as eu-west-1")
	case o.Endpoint != "" && (err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || (u.Scheme != "http" && u.Scheme != "https")):
		return "endpoint", errors.New("must be a URL such as https://s3.example.com, with no credentials")
	case sse != "" && sse != "AES256" && sse != "aws:kms":
		return "server_side_encryption", errors.New(`must be "AES256" or "aws:kms"`)
	case o.KMSKeyID != "" && sse != "aws:kms":
		return "kms_key_id", errors.New(`needs the server-side encryption "aws:kms"`)
	}
	return "", nil
}

func (b *bucket) connect(ctx context.Context) (*s3.Client, error) {
	if client := b.client.Load(); client != nil {
		return client, nil
	}
	// The callers repeat what fails, and should report it meanwhile. One retry covers a connection that had gone stale.
	cfg, err := awsconf.Load(ctx, config.WithRegion(b.opts.Region), config.WithRetryMaxAttempts(2))
	if err != nil {
		return nil, fmt.Errorf("cannot load the AWS configuration: %w", err)
	}
	// Credentials are fetched before any call, so that their absence is not mistaken for a refusal.
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf("no AWS credentials (%s); give the machine an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", brief(err))
	}
	if b.opts.Endpoint != "" {
		cfg.BaseEndpoint = &b.opts.Endpoint
	}
	if cfg.Region == "" && cfg.BaseEndpoint != nil {
		cfg.Region = "us-east-1"
	} else if cfg.Region == "" {
		own, err := imds.NewFromConfig(cfg).GetRegion(ctx, nil)
		if err != nil {
			return nil, errors.New("the bucket's region is not known; set AWS_REGION")
		}
		cfg.Region = own.Region
	}
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		if o.UsePathStyle = b.opts.PathStyle; b.opts.Endpoint != "" {
			o.BaseEndpoint = &b.opts.Endpoint
		}
		// Many compatible stores refuse the SDK's trailing checksums. An archive has its own.
		if o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired; o.BaseEndpoint != nil {
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		}
	})
	b.client.Store(client)
	return client, nil
}

// refusal returns what the store answered, if it did.
func refusal(err error) (status int, code string) {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		status = reply.HTTPStatusCode()
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code = api.ErrorCode()
	}
	return status, code
}

// explain words the error of a call, named as its IAM action.
func (b *bucket) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	// Credentials may since have been delivered or replaced.
	b.client.Store(nil)
	hint := ""
	switch status, code := refusal(err); {
	case code == "NoSuchBucket":
		hint = "; make the bucket, or correct its name"
	case code == "AccessDenied":
		hint = "; allow that in the IAM policy"
	case status == http.StatusForbidden || code == "ExpiredToken":
		hint = "; the credentials are wrong or expired, or this machine's clock is off"
	case status == http.StatusMovedPermanently || code == "AuthorizationHeaderMalformed":
		hint = "; give the bucket's own region"
	}
	return fmt.Errorf("%s: %s%s", action, brief(err), hint)
}

// brief leaves out what may be secret, and request IDs and ports, which would make each report look new.
func brief(err error) string {
	text := fault.Brief(err)
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		// The SDK's message quotes the program's output.
		text = "the profile's credential_process failed"
	} else if api, ok := errors.AsType[smithy.APIError](err); ok {
		text = api.ErrorCode() + ": " + strings.TrimSuffix(api.ErrorMessage(), ".")
	} else if dns, ok := errors.AsType[*net.DNSError](err); ok {
		text = "cannot look up " + dns.Name
	}
	return safetext.OneLine(fmt.Sprintf("%.400s", text))
}
