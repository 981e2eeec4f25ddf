package aws

import (
	"bytes"
	"io"
	"net/http"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
)

var numericSize = regexp.MustCompile(`("(?:cpu|memory|memoryReservation)"\s*:\s*)\d+(\s*[,}])`)

// emulatorClient is for a custom ECS endpoint. moto gives a container's sizes as numbers where ECS gives strings, and
// the SDK then refuses the whole reply. Discovery needs none of them.
type emulatorClient struct{ next ecs.HTTPClient }

func (c emulatorClient) Do(req *http.Request) (*http.Response, error) {
	resp, err := c.next.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	body = numericSize.ReplaceAll(body, []byte("${1}null${2}"))
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return resp, nil
}
