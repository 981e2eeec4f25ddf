package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

const (
	// A silent service costs two of these: the token request, and the fall-back to IMDSv1.
	imdsRequestTimeout = 1200 * time.Millisecond

	taskMetadataHint = "check that the ECS agent is running and that the task can reach it"

	withoutMetadata = "set region= and give credentials"
	unreachableHint = "check the route to the instance metadata service, or do without it: " + withoutMetadata
	hopLimitHint    = "the IMDSv2 token request timed out; in a container, raise the instance's hop limit " +
		"(aws ec2 modify-instance-metadata-options --http-put-response-hop-limit 2)"
)

// instanceMetadata is the SDK's IMDS client with short deadlines and errors that say what happened.
type instanceMetadata struct {
	client *imds.Client
	http   *http.Client

	asked, answered, tokenTimedOut, wantsToken atomic.Bool
	// busy is the status of the last request, the token's included, that is worth making again.
	busy atomic.Int32
}

func (m *instanceMetadata) connect(config sdk.Config) {
	m.http = restapi.NewMetadataClient(imdsRequestTimeout, unreachableHint)
	m.client = imds.NewFromConfig(config, func(o *imds.Options) { o.HTTPClient = m })
}

// Do implements imds.HTTPClient. The SDK swallows a failed token request, so it is noted here.
func (m *instanceMetadata) Do(req *http.Request) (*http.Response, error) {
	m.asked.Store(true)
	resp, err := m.http.Do(req)
	m.answered.Store(err == nil)
	m.wantsToken.Store(err == nil && resp.StatusCode == http.StatusUnauthorized)
	if err == nil && isBusy(resp.StatusCode) {
		m.busy.Store(int32(resp.StatusCode))
	}
	if req.Method == http.MethodPut {
		m.tokenTimedOut.Store(errors.Is(err, context.DeadlineExceeded))
	}
	return resp, err
}

func isBusy(status int) bool { return status == http.StatusTooManyRequests || status/100 == 5 }

// GetMetadata implements ec2rolecreds.GetMetadataAPIClient.
func (m *instanceMetadata) GetMetadata(ctx context.Context, in *imds.GetMetadataInput, options ...func(*imds.Options)) (*imds.GetMetadataOutput, error) {
	out, err := m.client.GetMetadata(ctx, in, options...)
	if err != nil {
		return nil, m.explain(ctx, err)
	}
	return out, nil
}

// explain gives ReasonMetadataUnreachable to an error that was not the service's own answer.
func (m *instanceMetadata) explain(ctx context.Context, err error) error {
	failure := &retryjoin.Error{Reason: retryjoin.ReasonMetadataUnreachable, Hint: unreachableHint, Err: err}
	if cause := (*retryjoin.Error)(nil); errors.As(err, &cause) {
		failure.Err = cause.Err
	} else if ctx.Err() != nil {
		failure.Err = errors.New("the instance metadata service did not answer")
	}
	switch {
	case !m.asked.Load():
		return errors.New("the instance metadata service is turned off (AWS_EC2_METADATA_DISABLED)")
	case m.tokenTimedOut.Load() && m.wantsToken.Load():
		// Only the token's reply is limited in hops, so this pattern has one cause.
		failure.Hint, failure.Err = hopLimitHint, errors.New("the instance metadata service requires a token, but its token never arrives")
	case m.answered.Load() && ctx.Err() == nil:
		return err
	case m.tokenTimedOut.Load():
		failure.Hint = hopLimitHint + "; otherwise " + unreachableHint
	}
	return failure
}

// ownRegion asks ECS and then EC2 where this process runs.
func (s *session) ownRegion(ctx context.Context) (string, error) {
	// One budget covers both, so that two silent services cost no more than one.
	ctx, cancel := context.WithTimeout(ctx, restapi.MetadataTimeout+200*time.Millisecond)
	defer cancel()
	var taskErr error
	if base := taskMetadataURL(); base != "" {
		var region string
		if region, taskErr = taskRegion(ctx, base); taskErr == nil {
			return region, nil
		}
	}
	out, err := s.metadata.client.GetRegion(ctx, nil)
	if err == nil {
		return out.Region, nil
	}
	if err = cmp.Or(taskErr, s.metadata.explain(ctx, err)); restapi.ReasonOf(err) == "" {
		err = &retryjoin.Error{Hint: "set region= or AWS_REGION", Err: err}
	}
	return "", err
}

func taskRegion(ctx context.Context, base string) (string, error) {
	task, err := restapi.GetJSON[struct{ TaskARN string }](ctx, taskMetadataCaller(), base+"/task")
	if err != nil {
		return "", err
	}
	name, err := arn.Parse(task.TaskARN)
	if err != nil || name.Region == "" {
		return "", fmt.Errorf("the ECS task metadata names no region in %q", task.TaskARN)
	}
	return name.Region, nil
}

func taskMetadataURL() string {
	return strings.TrimRight(cmp.Or(os.Getenv("ECS_CONTAINER_METADATA_URI_V4"), os.Getenv("ECS_CONTAINER_METADATA_URI")), "/")
}

func taskMetadataCaller() restapi.Caller {
	return restapi.Caller{Client: restapi.NewMetadataClient(restapi.MetadataTimeout, taskMetadataHint), Permission: "access to the ECS task metadata"}
}
