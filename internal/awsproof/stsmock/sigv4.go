package stsmock

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The check is written from AWS's description, so that it shares no mistake with the SDK's signer.

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/(\d{8}/[\w-]+/(\w+)/aws4_request), ?SignedHeaders=([^,]+), ?Signature=(\w+)$`)

type signature struct{ keyID, scope, service, headers, value string }

func parseSignature(header string) signature {
	if m := authorization.FindStringSubmatch(header); m != nil {
		return signature{m[1], m[2], m[3], m[4], m[5]}
	}
	return signature{}
}

func (s signature) covers(r *http.Request, body []byte, secret string) bool {
	date := r.Header.Get("X-Amz-Date")
	if at, err := time.Parse("20060102T150405Z", date); err != nil || time.Since(at).Abs() > 15*time.Minute || date[:8] != s.scope[:8] {
		return false
	}
	var canonical strings.Builder
	fmt.Fprintf(&canonical, "%s\n%s\n%s\n", r.Method, r.URL.EscapedPath(), r.URL.Query().Encode())
	for name := range strings.SplitSeq(s.headers, ";") {
		value := strings.Join(r.Header.Values(name), ",")
		switch name {
		case "host":
			value = r.Host
		case "content-length":
			value = strconv.Itoa(len(body))
		}
		fmt.Fprintf(&canonical, "%s:%s\n", name, strings.Join(strings.Fields(value), " "))
	}
	fmt.Fprintf(&canonical, "\n%s\n%x", s.headers, sha256.Sum256(body))
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, s.scope, sha256.Sum256([]byte(canonical.String())))

	key := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(s.scope, "/"), toSign) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key) == s.value
}
