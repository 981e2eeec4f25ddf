package aws

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// ecsClient makes ECS's JSON calls with the SDK's credentials, signer and transport. The SDK's own
// ECS client builds a megabyte of schemas in every process at start, whether or not it is used, and
// fails a whole reply over the type of a field that discovery never reads.
type ecsClient struct {
	url, region string
	http        sdk.HTTPClient
	credentials sdk.Credentials
}

// ecsRequest and ecsReply cover the four calls in use. The request's fields are in the SDK's order,
// so that a test can compare signatures.
type ecsRequest struct {
	Cluster            string   `json:"cluster,omitempty"`
	ContainerInstances []string `json:"containerInstances,omitempty"`
	DesiredStatus      string   `json:"desiredStatus,omitempty"`
	Family             string   `json:"family,omitempty"`
	Include            []string `json:"include,omitempty"`
	NextToken          string   `json:"nextToken,omitempty"`
	ServiceName        string   `json:"serviceName,omitempty"`
	Tasks              []string `json:"tasks,omitempty"`
}

type ecsReply struct {
	ClusterARNs, TaskARNs []string
	Tasks                 []ecsTask
	ContainerInstances    []struct{ ContainerInstanceARN, EC2InstanceID string }
	NextToken             string
}

type ecsTask struct {
	TaskARN, TaskDefinitionARN, ContainerInstanceARN string
	DesiredStatus, LastStatus                        string

	Tags        []ecsTag
	Attachments []struct {
		Type    string
		Details []struct{ Name, Value string }
	}
	Containers []struct {
		NetworkInterfaces []struct{ PrivateIPv4Address, IPv6Address string }
		NetworkBindings   []struct {
			ContainerPort, HostPort                     int
			ContainerPortRange, HostPortRange, Protocol string
		}
	}
}

type ecsTag struct{ Key, Value string }

// call makes one call. Its error carries a reason.
func (c ecsClient) call(ctx context.Context, operation string, request ecsRequest) (ecsReply, error) {
	var reply ecsReply
	resp, err := c.send(ctx, operation, request)
	if err != nil {
		return reply, explain("ecs:"+operation, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = ecsRefusal(resp, body)
	} else if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	if err != nil {
		return ecsReply{}, explain("ecs:"+operation, &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: resp}, Err: err})
	}
	return reply, nil
}

func (c ecsClient) send(ctx context.Context, operation string, request ecsRequest) (*http.Response, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimRight(c.url, "/")+"/", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/x-amz-json-1.1")
	req.Header.Set("X-Amz-Target", "AmazonEC2ContainerServiceV20141113."+operation)
	sum := sha256.Sum256(body)
	if err := v4.NewSigner().SignHTTP(ctx, c.credentials, req, hex.EncodeToString(sum[:]), "ecs", c.region, time.Now()); err != nil {
		return nil, err
	}
	return c.http.Do(req)
}

// ecsRefusal reads an error's code, which may be written "namespace#Code:detail".
func ecsRefusal(resp *http.Response, body []byte) error {
	var refusal struct {
		Type    string `json:"__type"`
		Message string
	}
	_ = json.Unmarshal(body, &refusal) // the status says enough without it
	code, _, _ := strings.Cut(cmp.Or(resp.Header.Get("X-Amzn-Errortype"), refusal.Type, "UnknownError"), ":")
	return &smithy.GenericAPIError{Code: code[strings.IndexByte(code, '#')+1:], Message: refusal.Message}
}

// ecsURL follows the SDK's order: a configured endpoint, or else the region's own.
func ecsURL(ctx context.Context, config sdk.Config, options ec2.EndpointResolverOptions) (string, error) {
	if url := configuredECSURL(ctx, config); url != "" {
		return url, nil
	}
	// The two services share their domains, which differ by partition and for dual-stack.
	sibling, err := ec2.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, ec2.EndpointParameters{
		Region:       &config.Region,
		UseDualStack: sdk.Bool(options.UseDualStackEndpoint == sdk.DualStackEndpointStateEnabled),
	})
	if err != nil {
		return "", fmt.Errorf("find the ECS endpoint of %s: %w", config.Region, err)
	}
	_, domain, _ := strings.Cut(sibling.URI.Host, ".")
	if options.UseFIPSEndpoint == sdk.FIPSEndpointStateEnabled {
		return "https://ecs-fips." + domain, nil
	}
	return "https://ecs." + domain, nil
}

func configuredECSURL(ctx context.Context, config sdk.Config) string {
	type endpointSource interface {
		GetIgnoreConfiguredEndpoints(context.Context) (ignore, found bool, err error)
		GetServiceBaseEndpoint(ctx context.Context, service string) (url string, found bool, err error)
	}
	// The general variable outranks a profile's setting for the service.
	if os.Getenv("AWS_ENDPOINT_URL") != "" && os.Getenv("AWS_ENDPOINT_URL_ECS") == "" {
		return sdk.ToString(config.BaseEndpoint)
	}
	url := ""
	for _, source := range config.ConfigSources {
		if source, ok := source.(endpointSource); ok {
			if ignore, _, _ := source.GetIgnoreConfiguredEndpoints(ctx); ignore {
				return ""
			}
			own, _, _ := source.GetServiceBaseEndpoint(ctx, "ECS")
			url = cmp.Or(url, own)
		}
	}
	return cmp.Or(url, sdk.ToString(config.BaseEndpoint))
}
