package load

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
)

// Request is a prebuilt message and the test that its reply must pass.
type Request struct {
	Wire  []byte
	Check Check
}

// Check judges the body of a reply with status 200, or a whole DNS reply.
type Check func(body []byte) error

// HTTP builds a request for a keep-alive connection.
func HTTP(method, path, body string, check Check) Request {
	return Request{fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", method, path, len(body), body), check}
}

// WithToken returns an HTTP request with an ACL token.
func (r Request) WithToken(token string) Request {
	return Request{bytes.Replace(r.Wire, []byte("\r\n"), []byte("\r\nX-Consul-Token: "+token+"\r\n"), 1), r.Check}
}

// Equals wants exactly this body, apart from surrounding white space.
func Equals(want string) Check {
	return func(body []byte) error {
		if string(bytes.TrimSpace(body)) != want {
			return fmt.Errorf("the reply is %.200q, not %.80q", body, want)
		}
		return nil
	}
}

// Holds wants text to occur exactly count times.
func Holds(text string, count int) Check {
	want := []byte(text)
	return func(body []byte) error {
		if got := bytes.Count(body, want); got != count {
			return fmt.Errorf("the reply holds %.80q %d times, not %d: %.200q", text, got, count, body)
		}
		return nil
	}
}

// Any accepts every body.
func Any([]byte) error { return nil }

const maxBody = 1 << 30

// readHTTP reads one response, reusing body's memory. It parses only what framing needs.
func readHTTP(r *bufio.Reader, body []byte) (status int, _ []byte, err error) {
	line, err := r.ReadSlice('\n')
	if err != nil {
		return 0, nil, err
	}
	if len(line) < 12 || !bytes.HasPrefix(line, []byte("HTTP/1.")) {
		return 0, nil, fmt.Errorf("the reply is not HTTP: %.80q", line)
	}
	if status, err = strconv.Atoi(string(line[9:12])); err != nil {
		return 0, nil, err
	}
	length, chunked := -1, false
	for {
		if line, err = r.ReadSlice('\n'); err != nil {
			return 0, nil, err
		}
		name, value, isHeader := bytes.Cut(line, []byte(":"))
		switch {
		case !isHeader && chunked:
			body, err = readChunks(r, body[:0])
			return status, body, err
		case !isHeader:
			body, err = readMore(r, body[:0], length)
			return status, body, err
		case bytes.EqualFold(name, []byte("Content-Length")):
			if length, err = strconv.Atoi(string(bytes.TrimSpace(value))); err != nil {
				return 0, nil, err
			}
		case bytes.EqualFold(name, []byte("Transfer-Encoding")):
			chunked = true
		}
	}
}

func readChunks(r *bufio.Reader, body []byte) ([]byte, error) {
	for {
		line, err := r.ReadSlice('\n')
		if err != nil {
			return nil, err
		}
		size, err := strconv.ParseInt(string(bytes.TrimSpace(line)), 16, 32)
		if err != nil {
			return nil, err
		}
		if body, err = readMore(r, body, int(size)); err != nil {
			return nil, err
		}
		// A chunk ends at an empty line, and so do the trailers after the last one.
		for first := true; first || len(line) > 2; first = false {
			if line, err = r.ReadSlice('\n'); err != nil {
				return nil, err
			}
		}
		if size == 0 {
			return body, nil
		}
	}
}

func readMore(r io.Reader, body []byte, n int) ([]byte, error) {
	if n < 0 || n > maxBody-len(body) {
		return nil, errors.New("the reply's length is missing or too great")
	}
	body = slices.Grow(body, n)[:len(body)+n]
	_, err := io.ReadFull(r, body[len(body)-n:])
	return body, err
}
