package httpapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"

	"example.com/muster/internal/rpc"
)

// Reply is a finished response. It may be kept and sent many times, so Body must not be changed.
type Reply struct {
	Status      int
	ContentType string
	Body        []byte
}

const (
	jsonType = "application/json"
	indent   = "    "
)

// JSON returns v as a 200 reply.
func JSON[T any](v T) (Reply, error) {
	body, err := json.Marshal(v)
	return Reply{Status: http.StatusOK, ContentType: jsonType, Body: body}, err
}

// Send writes the reply.
func (c *Call) Send(r Reply) error { return c.send(r, false) }

// send is told whether the memory of r has been counted.
func (c *Call) send(r Reply, counted bool) error {
	h := c.Writer.Header()
	if r.ContentType == jsonType && c.Query.Has("pretty") {
		var b bytes.Buffer
		if err := json.Indent(&b, r.Body, "", indent); err != nil {
			return err
		}
		r.Body, counted = append(b.Bytes(), '\n'), false
	}
	if len(r.Body) > rpc.PartSize && !counted && c.reading() {
		release, err := c.handler.reads.store.Reserve(len(r.Body))
		if err != nil {
			return err
		}
		defer release()
	}
	out, err := c.beginReply(len(r.Body))
	if err != nil {
		return err
	}
	defer out.end()
	if r.ContentType != "" {
		h["Content-Type"] = []string{r.ContentType}
	}
	if r.ContentType != jsonType && len(r.Body) > 0 {
		// A stored value must not run as a page in the API's origin.
		h["X-Content-Type-Options"] = []string{"nosniff"}
		h["Content-Security-Policy"] = []string{"sandbox"}
	}
	h["Content-Length"] = []string{strconv.Itoa(len(r.Body))}
	c.Writer.WriteHeader(r.Status)
	out.write(r.Body)
	return nil
}

// SendJSON writes v with status 200.
func SendJSON[T any](c *Call, v T) error { return SendStatus(c, http.StatusOK, v) }

// SendStatus writes v as JSON with the given status.
func SendStatus[T any](c *Call, status int, v T) error {
	r, err := JSON(v)
	if err != nil {
		return err
	}
	r.Status = status
	return c.Send(r)
}

// SetMeta writes the X-Consul headers of a read.
func (c *Call) SetMeta(o rpc.Options, m rpc.Meta) {
	h := c.Writer.Header()
	if c.cursor {
		m.Index = m.AsOf
	}
	h["X-Consul-Index"] = []string{strconv.FormatUint(m.Index, 10)}
	h["X-Consul-Knownleader"] = []string{strconv.FormatBool(m.KnownLeader)}
	h["X-Consul-Lastcontact"] = []string{strconv.FormatInt(m.LastContact.Milliseconds(), 10)}
	h["X-Consul-Effective-Consistency"] = []string{[...]string{"leader", "stale", "consistent"}[o.Consistency]}
	// Telling an anonymous caller that something was hidden would show that it exists.
	if m.Filtered && o.Token != "" {
		h["X-Consul-Results-Filtered-By-Acls"] = []string{"true"}
	}
}

// Write runs a write and sends its result as JSON.
func Write[Q, R any](c *Call, m rpc.Write[Q, R], q Q) error {
	r, err := m.Call(c.Context(), c.RPC, c.Options(), q)
	if err != nil {
		return err
	}
	return SendJSON(c, r)
}
