package restapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"example.com/muster/agent/retryjoin"
)

const (
	// probeAfter is how long a token may take before the service is asked whether it is there at all.
	probeAfter = 500 * time.Millisecond
	// maxTokenWait is for the AWS SDK, which hides the caller's deadline from a request for credentials.
	maxTokenWait = 2 * time.Minute
)

// NewTokenClient is NewMetadataClient for a request that the service passes on to a login service,
// which can take many seconds. A silent service still costs only MetadataTimeout; one that answers
// a probe gets until the request's own deadline.
func NewTokenClient(hint string) *http.Client {
	client := NewMetadataClient(MetadataTimeout-probeAfter, hint)
	client.Transport = tokenTransport{client.Transport.(metadataTransport)}
	return client
}

type tokenTransport struct{ quick metadataTransport }

func (t tokenTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, giveUp := context.WithCancelCause(req.Context())
	ctx, cancel := context.WithTimeout(ctx, maxTokenWait)
	context.AfterFunc(ctx, cancel) // the deadline goes on covering the body
	waiting, stopProbe := context.WithCancel(ctx)
	defer stopProbe()
	present := make(chan struct{})
	defer time.AfterFunc(probeAfter, func() {
		if err := t.probe(waiting, req); err == nil {
			close(present)
		} else if waiting.Err() == nil {
			giveUp(err)
		}
	}).Stop()

	resp, err := t.quick.next.RoundTrip(req.WithContext(ctx))
	if err == nil {
		return resp, nil
	}
	defer giveUp(nil)
	if silent, ok := errors.AsType[*retryjoin.Error](context.Cause(ctx)); ok {
		return nil, silent
	}
	select {
	case <-present:
		return nil, &retryjoin.Error{Reason: retryjoin.ReasonSourceFailed, Hint: "the login service behind it is slow or failing; raise timeout=",
			Err: fmt.Errorf("the metadata service at %s answers, but gave no token: %w", req.URL.Host, err)}
	default:
		return nil, t.quick.unreachable(req, err)
	}
}

// probe leaves out the query and the headers, so that the service refuses it at once, as Azure's SDK does.
func (t tokenTransport) probe(ctx context.Context, like *http.Request) error {
	bare := *like.URL
	bare.RawQuery = ""
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, bare.String(), nil)
	if err != nil {
		return err
	}
	resp, err := t.quick.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}
