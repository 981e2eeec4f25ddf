package admission

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"time"
)

const nonceLifetime = time.Minute

// nonces cost no memory, so strangers may ask for any number. Each is tied to the index of its name's row, which the
// admission changes: that makes it good for one use, atomically. Another leader has another key.
type nonces struct{ key []byte }

func (n nonces) issue(node string, index uint64, now time.Time) []byte {
	mac := hmac.New(sha256.New, n.key)
	fmt.Fprintf(mac, "%d %d %s", now.UnixNano(), index, strings.ToLower(node))
	return mac.Sum(binary.BigEndian.AppendUint64(nil, uint64(now.UnixNano())))
}

func (n nonces) good(nonce []byte, node string, index uint64, now time.Time) bool {
	if len(nonce) < 8 {
		return false
	}
	issued := time.Unix(0, int64(binary.BigEndian.Uint64(nonce)))
	return hmac.Equal(nonce, n.issue(node, index, issued)) && now.Sub(issued).Abs() < nonceLifetime
}
