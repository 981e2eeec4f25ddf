package events

import (
	"encoding/binary"
	"encoding/hex"
	"errors"

	"example.com/muster/internal/model"
)

// In gossip an event is a version byte, its ID, each of its three filters after its length, and then its
// payload. Gossip carries the name beside it. Every byte saved here is one more for the user.
const messageVersion = 1

type eventID [16]byte

func (id eventID) String() string {
	h := hex.EncodeToString(id[:])
	return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
}

// index stands for the ID in X-Consul-Index. Consul's clients compute it themselves, so the formula is fixed.
func (id eventID) index() uint64 {
	return binary.BigEndian.Uint64(id[:8]) ^ binary.BigEndian.Uint64(id[8:])
}

func encode(id eventID, e *model.UserEvent) []byte {
	out := append([]byte{messageVersion}, id[:]...)
	for _, filter := range []string{e.NodeFilter, e.ServiceFilter, e.TagFilter} {
		out = append(binary.AppendUvarint(out, uint64(len(filter))), filter...)
	}
	return append(out, e.Payload...)
}

var errMalformed = errors.New("the message is malformed, or from a later release")

func decode(name string, message []byte) (id eventID, e *model.UserEvent, err error) {
	if len(message) <= len(id) || message[0] != messageVersion {
		return id, nil, errMalformed
	}
	rest := message[1+copy(id[:], message[1:]):]
	e = &model.UserEvent{ID: id.String(), Name: name, Version: 1}
	for _, filter := range []*string{&e.NodeFilter, &e.ServiceFilter, &e.TagFilter} {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size > uint64(len(rest)-n) {
			return id, nil, errMalformed
		}
		*filter, rest = string(rest[n:n+int(size)]), rest[n+int(size):]
	}
	e.Payload = append(e.Payload, rest...)
	return id, e, nil
}
