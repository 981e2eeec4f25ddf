package aws

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/google/go-cmp/cmp"

	"example.com/muster/agent/retryjoin/cloudmock"
)

// These tests hold the hand-made ECS calls, and their mock, against the SDK's own client.

func officialClient(url string, creds sdk.Credentials, signer ecs.HTTPSignerV4) *ecs.Client {
	return ecs.New(ecs.Options{
		Region: "eu-west-1", BaseEndpoint: &url, Retryer: sdk.NopRetryer{}, HTTPSignerV4: signer,
		Credentials: credentials.StaticCredentialsProvider{Value: creds},
	})
}

// signerAt signs at a given time, and without the SDK's optional headers that count retries.
type signerAt struct{ at time.Time }

func (s signerAt) SignHTTP(ctx context.Context, creds sdk.Credentials, r *http.Request, hash, service, region string, _ time.Time, options ...func(*v4.SignerOptions)) error {
	r.Header.Del("Amz-Sdk-Invocation-Id")
	r.Header.Del("Amz-Sdk-Request")
	return v4.NewSigner().SignHTTP(ctx, creds, r, hash, service, region, s.at, options...)
}

func TestECSRequestsAreTheOfficialClients(t *testing.T) {
	type request struct {
		Line, Body string
		Header     http.Header
	}
	seen := make(chan request, 1)
	mock := cloudmock.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Header.Del("User-Agent")
		r.Header.Del("Accept-Encoding")
		seen <- request{r.Method + " " + r.Host + r.RequestURI, string(body), r.Header}
		fmt.Fprint(w, "{}")
	})
	ctx, s := t.Context(), sdk.String
	creds := sdk.Credentials{AccessKeyID: "AKIAMOCK", SecretAccessKey: "secret", SessionToken: "session"}
	own := ecsClient{url: mock.URL, region: "eu-west-1", http: http.DefaultClient, credentials: creds}
	for _, tc := range []struct {
		operation string
		request   ecsRequest
		official  func(*ecs.Client) (any, error)
	}{
		{"ListClusters", ecsRequest{}, func(c *ecs.Client) (any, error) { return c.ListClusters(ctx, nil) }},
		{"ListTasks", ecsRequest{Cluster: "c", DesiredStatus: "RUNNING", ServiceName: "s", NextToken: "a+/="}, func(c *ecs.Client) (any, error) {
			return c.ListTasks(ctx, &ecs.ListTasksInput{Cluster: s("c"), DesiredStatus: types.DesiredStatusRunning, ServiceName: s("s"), NextToken: s("a+/=")})
		}},
		{"ListTasks", ecsRequest{Cluster: "c", Family: "f"}, func(c *ecs.Client) (any, error) {
			return c.ListTasks(ctx, &ecs.ListTasksInput{Cluster: s("c"), Family: s("f")})
		}},
		{"DescribeTasks", ecsRequest{Cluster: "c", Tasks: []string{"a", "b"}, Include: []string{"TAGS"}}, func(c *ecs.Client) (any, error) {
			return c.DescribeTasks(ctx, &ecs.DescribeTasksInput{Cluster: s("c"), Tasks: []string{"a", "b"}, Include: []types.TaskField{types.TaskFieldTags}})
		}},
		{"DescribeContainerInstances", ecsRequest{Cluster: "c", ContainerInstances: []string{"a"}}, func(c *ecs.Client) (any, error) {
			return c.DescribeContainerInstances(ctx, &ecs.DescribeContainerInstancesInput{Cluster: s("c"), ContainerInstances: []string{"a"}})
		}},
	} {
		if _, err := own.call(ctx, tc.operation, tc.request); err != nil {
			t.Fatal(err)
		}
		got := <-seen
		at, err := time.Parse("20060102T150405Z", got.Header.Get("X-Amz-Date"))
		if err != nil || !strings.Contains(got.Header.Get("Authorization"), "Signature=") {
			t.Fatalf("%s is not signed: %v", tc.operation, got.Header)
		}
		if _, err := tc.official(officialClient(mock.URL, creds, signerAt{at})); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(<-seen, got); diff != "" {
			t.Errorf("%s: -official +own:\n%s", tc.operation, diff)
		}
	}
}

// The official client matches field names exactly, which encoding/json does not.
func TestTheOfficialClientReadsTheECSMock(t *testing.T) {
	mock := cloudmock.NewECS(t,
		cloudmock.Task{Family: "f", IP: "127.0.0.1", Tags: map[string]string{"k": "v"}},
		cloudmock.Task{InstanceID: "i-1", Ports: map[int]int{8301: 18301}})
	ctx, client := t.Context(), officialClient(mock.URL, sdk.Credentials{AccessKeyID: "AKIAMOCK", SecretAccessKey: "secret"}, v4.NewSigner())
	listed, err := client.ListTasks(ctx, nil)
	if err != nil {
		t.Fatal(err)
	}
	described, err := client.DescribeTasks(ctx, &ecs.DescribeTasksInput{Tasks: listed.TaskArns, Include: []types.TaskField{types.TaskFieldTags}})
	if err != nil {
		t.Fatal(err)
	}
	awsvpc, bridge := described.Tasks[0], described.Tasks[1]
	hosts, err := client.DescribeContainerInstances(ctx, &ecs.DescribeContainerInstancesInput{ContainerInstances: []string{*bridge.ContainerInstanceArn}})
	if err != nil {
		t.Fatal(err)
	}
	binding := bridge.Containers[0].NetworkBindings[0]
	got := fmt.Sprintln(*awsvpc.LastStatus, *awsvpc.Tags[0].Key, *awsvpc.Attachments[0].Details[0].Value,
		*binding.ContainerPort, *binding.HostPort, binding.Protocol, *hosts.ContainerInstances[0].Ec2InstanceId)
	if want := "RUNNING k 127.0.0.1 8301 18301 tcp i-1\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, err := client.ListTasks(ctx, &ecs.ListTasksInput{ServiceName: sdk.String("none")}); errorCode(err) != "ServiceNotFoundException" {
		t.Errorf("got %v", err)
	}
}

// This only computes host names, and sends no request.
func TestECSHostsAreTheOfficialClients(t *testing.T) {
	cloudmock.Isolate(t)
	t.Setenv("AWS_ENDPOINT_URL", "")
	for _, region := range []string{"eu-west-1", "us-east-1", "cn-north-1", "us-gov-west-1", "us-iso-east-1", "eusc-de-east-1"} {
		for variant := range 4 {
			var options ec2.EndpointResolverOptions
			dualStack, fips := variant&1 != 0, variant&2 != 0
			if dualStack {
				options.UseDualStackEndpoint = sdk.DualStackEndpointStateEnabled
			}
			if fips {
				options.UseFIPSEndpoint = sdk.FIPSEndpointStateEnabled
			}
			want, wantErr := ecs.NewDefaultEndpointResolverV2().ResolveEndpoint(t.Context(), ecs.EndpointParameters{Region: &region, UseDualStack: &dualStack, UseFIPS: &fips})
			got, err := ecsURL(t.Context(), sdk.Config{Region: region}, options)
			if (err == nil) != (wantErr == nil) || got != want.URI.String() {
				t.Errorf("%s, dual-stack %v, FIPS %v: got %q, %v; want %q, %v", region, dualStack, fips, got, err, &want.URI, wantErr)
			}
		}
	}
}
