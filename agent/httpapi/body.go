package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"example.com/muster/internal/textenc"
)

// Body reads the whole request body. One past limit bytes is refused without being read.
func (c *Call) Body(limit int64) ([]byte, error) {
	size := c.Request.ContentLength
	if size > limit {
		return nil, c.tooLarge(size, limit)
	}
	// The start needs no room: a short body never waits, and a sender that sends nothing holds nothing.
	body, err := readUpTo(c.Request.Body, nil, size, min(largeBody, limit+1))
	if err == nil && len(body) == largeBody {
		if err := c.admitBody(size, limit); err != nil {
			return nil, err
		}
		body, err = readUpTo(c.Request.Body, body, size, limit+1)
	}
	if err != nil {
		return nil, BadRequest("the request body was cut off: %v", err)
	}
	if size = int64(len(body)); size > limit {
		return nil, c.tooLarge(size, limit)
	}
	return body, nil
}

// readUpTo extends start to at most so many bytes of a body, whose size is negative if it was not announced.
func readUpTo(r io.Reader, start []byte, size, most int64) ([]byte, error) {
	if size < 0 {
		return io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start), r), most))
	}
	body := make([]byte, min(size, most))
	_, err := io.ReadFull(r, body[copy(body, start):])
	return body, err
}

func (c *Call) tooLarge(size, limit int64) error {
	c.Writer.Header().Set("Connection", "close")
	return Errorf(http.StatusRequestEntityTooLarge,
		"Request body(%d bytes) too large, max size: %d bytes. See the limits block in docs/configuration.md", size, limit)
}

// Decode reads a JSON body into v. An empty body leaves v as it is.
func Decode[T any](c *Call, v *T) error { return DecodeLimit(c, c.handler.opts.MaxBody, v) }

// DecodeLimit is Decode for routes with a size limit of their own.
func DecodeLimit[T any](c *Call, limit int64, v *T) error {
	body, err := c.Body(limit)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	// curl -d @file sends a file as Windows saved it.
	if body[0] >= 0x80 || bytes.IndexByte(body[:min(len(body), 2)], 0) >= 0 {
		text, err := textenc.Decode(body)
		if err != nil {
			return BadRequest("Request decode failed: %v", err)
		}
		body = []byte(text)
	}
	if most := c.handler.opts.MaxJSONDepth; deeperThan(body, most) {
		return BadRequest("Request decode failed: the JSON is nested more than %d deep (limits.json_max_depth)", most)
	}
	err = json.Unmarshal(body, v)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return BadRequest("Request decode failed: %s must be of type %s, not %s", wrong.Field, wrong.Type.Kind(), wrong.Value)
	}
	if err != nil {
		return BadRequest("Request decode failed: %v", err)
	}
	return nil
}

func deeperThan(text []byte, limit int) bool {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			if depth++; depth > limit {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}
