package awsconf

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// hastyServer answers at once, and keeps the body as net/http does while it checks that nothing follows.
type hastyServer struct {
	body io.Reader
	got  strings.Builder
}

func (s *hastyServer) Do(req *http.Request) (*http.Response, error) {
	s.body = req.Body
	_, err := io.CopyN(&s.got, req.Body, req.ContentLength)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, err
}

func TestAReplyThatOvertakesItsRequestIsNotCutOff(t *testing.T) {
	cfg, err := Load(t.Context(), config.WithRegion("eu-west-1"), config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider("id", "key", "")))
	if err != nil {
		t.Fatal(err)
	}
	var server hastyServer
	cfg.HTTPClient = &server
	if _, err = sts.NewFromConfig(cfg).GetCallerIdentity(t.Context(), nil); err != nil || !strings.Contains(server.got.String(), "GetCallerIdentity") {
		t.Fatalf("it sent %q: %v", &server.got, err)
	}
	if _, err := io.Copy(io.Discard, server.body); err != nil {
		t.Errorf("net/http would close the connection for this: %v", err)
	}
}
