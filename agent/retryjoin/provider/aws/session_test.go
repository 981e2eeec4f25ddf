package aws

import (
	"cmp"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

// This reads the options that decide the host name, and sends no request.
func TestEndpointOutranksDualStackWhichIsOffByDefault(t *testing.T) {
	cloudmock.Isolate(t)
	cloudmock.Setenv(t, cloudmock.StaticAWSEnv()...)
	const own = "http://127.0.0.1:0"
	var p *provider
	spec := Spec()
	spec.New = func(args retryjoin.Args) (retryjoin.Provider, error) {
		built, err := newProvider(args)
		p, _ = built.(*provider)
		return built, err
	}
	for _, tc := range []struct {
		keys, env, ec2, ecs string
		dualStack           bool
	}{
		{ecs: "https://ecs.eu-west-1.amazonaws.com"},
		{keys: "region=cn-north-1", ecs: "https://ecs.cn-north-1.amazonaws.com.cn"},
		{keys: "region=us-gov-west-1", env: "AWS_USE_FIPS_ENDPOINT=true", ecs: "https://ecs-fips.us-gov-west-1.amazonaws.com"},
		{keys: "dual_stack=true", ecs: "https://ecs.eu-west-1.api.aws", dualStack: true},
		{keys: "dual_stack=true endpoint=" + own, env: "AWS_ENDPOINT_URL_ECS=http://127.0.0.2:0", ec2: own, ecs: own},
		{env: "AWS_ENDPOINT_URL=" + own, ec2: own, ecs: own},
		{env: "AWS_ENDPOINT_URL_ECS=" + own, ecs: own},
	} {
		cloudmock.Setenv(t, "AWS_ENDPOINT_URL=", "AWS_ENDPOINT_URL_ECS=", "AWS_USE_FIPS_ENDPOINT=", cmp.Or(tc.env, "AWS_ENDPOINT_URL="))
		_, err := retryjoin.NewRegistry(spec).Parse("provider=aws service=ecs " + tc.keys)
		if err != nil {
			t.Fatal(err)
		}
		if p.session, err = p.newSession(t.Context()); err != nil {
			t.Fatal(err)
		}
		api, err := p.clients(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		options := api.ec2.Options()
		dualStack := options.EndpointOptions.UseDualStackEndpoint == sdk.DualStackEndpointStateEnabled
		if endpoint := sdk.ToString(options.BaseEndpoint); endpoint != tc.ec2 || api.ecs.url != tc.ecs || dualStack != tc.dualStack {
			t.Errorf("%+v: EC2 at %q, ECS at %q, dual-stack %v", tc, endpoint, api.ecs.url, dualStack)
		}
	}
}
