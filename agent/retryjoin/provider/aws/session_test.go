package aws

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

// urlRecorder notes where a request would go, and sends nothing.
type urlRecorder []string

func (r *urlRecorder) Do(req *http.Request) (*http.Response, error) {
	*r = append(*r, req.URL.Scheme+"://"+req.URL.Host)
	return nil, errors.New("not sent")
}

func TestWhereEachAPIIsCalled(t *testing.T) {
	cloudmock.Isolate(t)
	cloudmock.Setenv(t, cloudmock.StaticAWSEnv()...)
	const own, other, usual = "http://127.0.0.1:0", "http://127.0.0.2:0", "https://ec2.eu-west-1.amazonaws.com"
	var p *provider
	spec := Spec()
	spec.New = func(args retryjoin.Args) (retryjoin.Provider, error) {
		built, err := newProvider(args)
		p, _ = built.(*provider)
		return built, err
	}
	for _, tc := range []struct{ keys, env, ec2, ecs string }{
		{ec2: usual, ecs: "https://ecs.eu-west-1.amazonaws.com"},
		{keys: "region=cn-north-1", ec2: "https://ec2.cn-north-1.amazonaws.com.cn", ecs: "https://ecs.cn-north-1.amazonaws.com.cn"},
		{keys: "region=us-east-1", env: "AWS_USE_FIPS_ENDPOINT=true", ec2: "https://ec2-fips.us-east-1.amazonaws.com", ecs: "https://ecs-fips.us-east-1.amazonaws.com"},
		{keys: "dual_stack=true", ec2: "https://ec2.eu-west-1.api.aws", ecs: "https://ecs.eu-west-1.api.aws"},
		{keys: "endpoint=" + own, env: "AWS_ENDPOINT_URL_ECS=" + other, ec2: usual, ecs: own},
		{keys: "dual_stack=true endpoint=" + own + " ec2_endpoint=" + other, env: "AWS_USE_FIPS_ENDPOINT=true", ec2: other, ecs: own},
		{env: "AWS_ENDPOINT_URL=" + own, ec2: own, ecs: own},
		{env: "AWS_ENDPOINT_URL_ECS=" + own, ec2: usual, ecs: own},
	} {
		cloudmock.Setenv(t, "AWS_ENDPOINT_URL=", "AWS_ENDPOINT_URL_ECS=", "AWS_USE_FIPS_ENDPOINT=", cmp.Or(tc.env, "AWS_ENDPOINT_URL="))
		_, err := retryjoin.NewRegistry(spec).Parse("provider=aws service=ecs " + tc.keys)
		if err != nil {
			t.Fatal(err)
		}
		if p.session, err = p.newSession(t.Context()); err != nil {
			t.Fatal(err)
		}
		var urls urlRecorder
		p.session.config.HTTPClient = &urls
		api, err := p.clients(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		_, _ = api.ec2.DescribeInstances(t.Context(), nil)
		_, _ = api.ecs.ListClusters(t.Context(), nil)
		if !slices.Equal(urls, []string{tc.ec2, tc.ecs}) {
			t.Errorf("%+v: called %v", tc, urls)
		}
	}
}
