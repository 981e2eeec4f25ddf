package aws

import (
	"io"
	"net/http"
	"strings"
	"testing"

	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// hastyServer answers at once, and keeps the body as net/http does while it checks that nothing follows.
type hastyServer struct{ body io.Reader }

func (s *hastyServer) Do(req *http.Request) (*http.Response, error) {
	s.body = req.Body
	_, err := io.CopyN(io.Discard, req.Body, req.ContentLength)
	return &http.Response{Body: http.NoBody}, err
}

func TestAReplyThatOvertakesItsRequestIsNotCutOff(t *testing.T) {
	req, err := smithyhttp.NewStackRequest().(*smithyhttp.Request).SetStream(strings.NewReader("query"))
	if err != nil {
		t.Fatal(err)
	}
	req.ContentLength = int64(len("query"))
	var server hastyServer
	if _, _, err = smithyhttp.NewClientHandlerWithOptions(cappedClient{&server}).Handle(t.Context(), req); err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, server.body); err != nil {
		t.Errorf("net/http would close the connection for this: %v", err)
	}
}
