package aws

import (
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/cloudmock"
)

// This reads the options that decide the host name, and sends no request.
func TestEndpointOutranksDualStackWhichIsOffByDefault(t *testing.T) {
	cloudmock.Isolate(t)
	cloudmock.Setenv(t, append(cloudmock.StaticAWSEnv(), "AWS_ENDPOINT_URL=")...)
	var p *provider
	spec := Spec()
	spec.New = func(args retryjoin.Args) (retryjoin.Provider, error) {
		built, err := newProvider(args)
		p, _ = built.(*provider)
		return built, err
	}
	for _, tc := range []struct {
		keys, endpoint string
		dualStack      bool
	}{
		{"", "", false},
		{"dual_stack=true", "", true},
		{"dual_stack=true endpoint=http://127.0.0.1:0", "http://127.0.0.1:0", false},
	} {
		_, err := retryjoin.NewRegistry(spec).Parse("provider=aws asg=a " + tc.keys)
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
		if endpoint := sdk.ToString(options.BaseEndpoint); endpoint != tc.endpoint || dualStack != tc.dualStack {
			t.Errorf("%q: endpoint %q, dual-stack %v", tc.keys, endpoint, dualStack)
		}
	}
}
