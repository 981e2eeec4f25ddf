package load

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// DNS builds a query for A records. Its reply must hold exactly count of them, all within allowed.
func DNS(id uint16, name string, count int, allowed netip.Prefix) Request {
	const headerSize = 12
	query := append(binary.BigEndian.AppendUint16(nil, id), 0, 0, 0, 1, 0, 0, 0, 0, 0, 0)
	for label := range strings.SplitSeq(name, ".") {
		query = append(append(query, byte(len(label))), label...)
	}
	query = append(query, 0, 0, 1, 0, 1)
	return Request{query, func(reply []byte) error {
		switch {
		case len(reply) < len(query) || binary.BigEndian.Uint16(reply) != id || reply[2]&0x80 == 0 ||
			!bytes.Equal(reply[headerSize:len(query)], query[headerSize:]):
			return errors.New("the DNS reply does not answer the query")
		case reply[3]&0x0f != 0:
			return fmt.Errorf("the DNS reply has code %d", reply[3]&0x0f)
		case int(binary.BigEndian.Uint16(reply[6:])) != count:
			return fmt.Errorf("the DNS reply has %d answers, not %d", binary.BigEndian.Uint16(reply[6:]), count)
		}
		rest := reply[len(query):]
		for range count {
			// After the name come type, class, TTL, length and address.
			if rest = skipName(rest); len(rest) < 14 || string(rest[:4]) != "\x00\x01\x00\x01" {
				return errors.New("the DNS reply lacks an A record")
			}
			if addr := netip.AddrFrom4([4]byte(rest[10:14])); !allowed.Contains(addr) {
				return fmt.Errorf("the DNS reply names %s, which is not in %s", addr, allowed)
			}
			rest = rest[14:]
		}
		return nil
	}}
}

func skipName(b []byte) []byte {
	for len(b) > 1 {
		switch {
		case b[0] == 0:
			return b[1:]
		case b[0] >= 0xc0:
			return b[2:]
		}
		b = b[min(1+int(b[0]), len(b)):]
	}
	return nil
}
