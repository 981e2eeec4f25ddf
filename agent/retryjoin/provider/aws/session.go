package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/smithy-go"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
	"example.com/muster/internal/awsconf"
)

// session is the SDK's configuration, with metadata clients that give up quickly.
type session struct {
	config   sdk.Config
	metadata *instanceMetadata
}

// loadSession reads the environment and the shared files. It turns the SDK's retries off: the join
// loop backs off by itself, and should report throttling rather than hide it.
func loadSession(ctx context.Context, options ...func(*config.LoadOptions) error) (*session, error) {
	s := &session{metadata: &instanceMetadata{}}
	var err error
	s.config, err = awsconf.Load(ctx, append(options,
		config.WithRetryer(func() sdk.Retryer { return sdk.NopRetryer{} }),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.IdleConnTimeout = 2 * time.Second
		})),
		config.WithEC2RoleCredentialOptions(func(o *ec2rolecreds.Options) { o.Client = s.metadata }),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) {
			o.HTTPClient, o.Retryer = restapi.NewTokenClient(taskMetadataHint), sdk.NopRetryer{}
		}),
	)...)
	if err != nil {
		return nil, &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: fmt.Errorf("load the AWS configuration: %w", err),
			Hint: "check profile=, the AWS_* variables and the files in ~/.aws"}
	}
	s.metadata.connect(s.config)
	return s, nil
}

func (p *provider) newSession(ctx context.Context) (*session, error) {
	options := []func(*config.LoadOptions) error{
		config.WithRegion(p.args.Get("region")),
		config.WithSharedConfigProfile(p.args.Get("profile")),
	}
	if p.dualStack {
		options = append(options, config.WithUseDualStackEndpoint(sdk.DualStackEndpointStateEnabled))
	}
	s, err := loadSession(ctx, options...)
	if err != nil || s.config.Region != "" {
		return s, err
	}
	region, err := s.ownRegion(ctx)
	if err != nil {
		return nil, fmt.Errorf("neither region= nor AWS_REGION is set: %w", err)
	}
	// Loading builds the STS client that assumes a role, so it must be done again with the region.
	return loadSession(ctx, append(options, config.WithRegion(region))...)
}

// clients are the APIs for one look-up.
type clients struct {
	ec2    *ec2.Client
	ecs    *ecs.Client
	region string
}

func (p *provider) clients(ctx context.Context) (clients, error) {
	creds, err := p.credentials(ctx)
	if err != nil {
		return clients{}, err
	}
	for _, secret := range []string{creds.AccessKeyID, creds.SecretAccessKey, creds.SessionToken} {
		p.args.Hide(secret)
	}
	cfg := p.session.config.Copy()
	cfg.Credentials = credentials.StaticCredentialsProvider{Value: creds}
	cfg.HTTPClient = cappedClient{cfg.HTTPClient}

	ec2URL, ecsURL := p.args.Get("endpoint"), ""
	if p.ecs {
		ec2URL, ecsURL = p.args.Get("ec2_endpoint"), p.args.Get("endpoint")
	}
	return clients{
		region: cfg.Region,
		ec2: ec2.NewFromConfig(cfg, func(o *ec2.Options) {
			useEndpoint(ec2URL, &o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint, &o.EndpointOptions.UseFIPSEndpoint)
		}),
		ecs: ecs.NewFromConfig(cfg, func(o *ecs.Options) {
			useEndpoint(ecsURL, &o.BaseEndpoint, &o.EndpointOptions.UseDualStackEndpoint, &o.EndpointOptions.UseFIPSEndpoint)
			if o.BaseEndpoint != nil {
				o.HTTPClient = emulatorClient{o.HTTPClient}
			}
		}),
	}, nil
}

// useEndpoint lets a URL win over the settings that choose a host name, which the SDK refuses to combine with one.
func useEndpoint(url string, base **string, dualStack *sdk.DualStackEndpointState, fips *sdk.FIPSEndpointState) {
	if *base = cmp.Or(optional(url), *base); *base != nil {
		*dualStack, *fips = sdk.DualStackEndpointStateDisabled, sdk.FIPSEndpointStateDisabled
	}
}

// credentials are fetched before any call, so that their absence is not mistaken for a refusal.
func (p *provider) credentials(ctx context.Context) (sdk.Credentials, error) {
	if p.args.Has("access_key_id") {
		id, idErr := p.args.Secret("access_key_id")
		secret, secretErr := p.args.Secret("secret_access_key")
		token, tokenErr := p.args.Secret("session_token")
		return sdk.Credentials{AccessKeyID: id, SecretAccessKey: secret, SessionToken: token}, errors.Join(idErr, secretErr, tokenErr)
	}
	creds, err := p.session.config.Credentials.Retrieve(ctx)
	if err == nil {
		return creds, nil
	}
	if ctx.Err() != nil && p.session.metadata.asked.Load() {
		err = p.session.metadata.explain(ctx, err)
	}
	if known := (*retryjoin.Error)(nil); errors.As(err, &known) && known.Reason != "" {
		return creds, fmt.Errorf("get AWS credentials: %w", known)
	}
	if call, ok := errors.AsType[*smithy.OperationError](err); ok && call.Service() == "STS" && errorCode(err) != "" {
		return creds, explainRole("sts:"+call.Operation(), err)
	}
	if errors.As(err, new(*processcreds.ProviderError)) {
		err = errors.New("the profile's credential_process failed") // the SDK's message quotes its output
	}
	return creds, &retryjoin.Error{Reason: retryjoin.ReasonNoCredentials, Err: fmt.Errorf("no AWS credentials: %w", err),
		Hint: "give the instance or task an IAM role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"}
}

// cappedClient limits the size of replies, which the SDK does not.
type cappedClient struct{ next sdk.HTTPClient }

func (c cappedClient) Do(req *http.Request) (*http.Response, error) {
	resp, err := c.next.Do(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, restapi.MaxPageBytes)
	}
	return resp, err
}
