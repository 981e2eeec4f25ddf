package gossip

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/muster/internal/codec"
	"example.com/muster/internal/fault"
)

// The hello is one question and one answer on the gossip TCP port. It comes before every join,
// because memberlist's join hides why it failed and merges before it checks anything.
//
// Each message is the preamble, a form, a 16-bit length and msgpack. The preamble ends like an
// HTTP request, so that a web server answers at once instead of waiting for more.
const preamble = "\xF7MUSTER 1\r\n\r\n"

const (
	formPlain byte = iota
	formSealed
	// formUnreadable has no payload. It says that the question failed the key check.
	formUnreadable
	formUnreadableNoKey
	// formWhere asks a server for its RPC port, with no key, and answers with it. Release 0.1.0 finds it unreadable.
	formWhere
	// These two have no payload. They say that the answerer awaits admission, or refuses the asker's address.
	formNotAdmitted
	formNotAllowed
)

// maxPayload bounds what a caller that has shown no key can make this agent hold.
const maxPayload = 16 << 10

var errTooLong = errors.New("the greeting is too long")

const (
	dialWait   = 3 * time.Second
	answerWait = 4 * time.Second
)

// card is an agent's account of itself.
type card struct {
	Member
	Instance instance
	WAN      bool
	// Fence is the cluster whose traffic the agent takes. For a server that awaits adoption it is not yet its own.
	Fence string
	// Anchored says that the agent is, or sees, a live server of that cluster.
	Anchored bool
	Pin      string
	// DataDir lets a peer say which file to remove from a clone.
	DataDir string
	// Uptime helps to tell a clone from its original.
	Uptime time.Duration
	// Copied says that a server knows its data to be a copy, which tells more.
	Copied bool `since:"2" codec:",omitempty"`
}

type purpose uint8

const (
	toIdentify purpose = iota
	// toVet asks whether a join would be accepted, and changes nothing.
	toVet
	toJoin
	toCallBack
)

type question struct {
	Purpose purpose
	From    card
	// OnlyCluster makes an agent of any other cluster ignore the question.
	OnlyCluster string
}

type answer struct {
	From    card
	Refusal *fault.Fault
	// Knows says that the asker is already a live member in the answerer's view.
	Knows    bool
	CallBack *CallBack
}

// Keys are the gossip encryption settings.
type Keys struct {
	// Ring is nil without encryption.
	Ring           *memberlist.Keyring
	VerifyIncoming bool
	VerifyOutgoing bool
}

// on is false for an empty ring too, which a client has until the servers give it keys.
func (k Keys) on() bool { return k.Ring != nil && k.Ring.GetPrimaryKey() != nil }

func gcm(key []byte) cipher.AEAD {
	// The keyring has checked the key's length, which is all that can fail.
	block, _ := aes.NewCipher(key)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func writeMessage[T any](w io.Writer, keys Keys, msg *T) error {
	payload, err := codec.Encode(msg)
	if err != nil {
		return err
	}
	if !keys.on() || !keys.VerifyOutgoing {
		return writeFrame(w, formPlain, payload)
	}
	return writeFrame(w, formSealed, gcm(keys.Ring.GetPrimaryKey()).Seal(nil, nil, payload, []byte(preamble)))
}

func writeFrame(w io.Writer, form byte, payload []byte) error {
	if len(payload) > maxPayload {
		return errTooLong
	}
	frame := binary.BigEndian.AppendUint16(append([]byte(preamble), form), uint16(len(payload)))
	_, err := w.Write(append(frame, payload...))
	return err
}

// keyError is a message that failed the key check, on either side.
type keyError struct{ peerHasKey bool }

func (keyError) Error() string { return "the gossip keys differ" }

// strangerError is a reply in some other protocol.
type strangerError struct{ said []byte }

func (strangerError) Error() string { return "not a Muster gossip port" }

// formError is a frame that is no message, and has a meaning of its own.
type formError struct{ form byte }

func (formError) Error() string { return "the greeting was not taken" }

func readFrame(r io.Reader) (form byte, payload []byte, err error) {
	head := make([]byte, len(preamble)+3)
	n, err := io.ReadAtLeast(r, head, 1)
	if err == nil && head[0] == markHello {
		var more int
		more, err = io.ReadFull(r, head[n:])
		n += more
	}
	if !bytes.HasPrefix(head, []byte(preamble)) && (n > 0 || !fault.IsTimeout(err)) {
		return 0, nil, strangerError{head[:n]}
	}
	if err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint16(head[len(preamble)+1:])
	if size > maxPayload {
		return 0, nil, errTooLong
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(r, payload)
	return head[len(preamble)], payload, err
}

func readMessage[T any](r io.Reader, keys Keys, msg *T) error {
	switch form, payload, err := readFrame(r); {
	case err != nil:
		return err
	case form == formWhere || form == formNotAdmitted || form == formNotAllowed:
		return formError{form}
	case form == formPlain && (!keys.on() || !keys.VerifyIncoming):
		return codec.Decode(payload, msg)
	case form == formSealed && keys.on():
		for _, key := range keys.Ring.GetKeys() {
			if plain, err := gcm(key).Open(nil, nil, payload, []byte(preamble)); err == nil {
				return codec.Decode(plain, msg)
			}
		}
		return keyError{peerHasKey: true}
	default:
		return keyError{peerHasKey: form == formSealed || form == formUnreadable}
	}
}

// greeter asks questions. It needs no pool, so that doctor can use it with no agent running.
type greeter struct {
	bind netip.Addr
	keys Keys
	// sockets is nil for the system's.
	sockets Sockets
}

func (g greeter) connect(ctx context.Context, addr netip.AddrPort, talk func(net.Conn) error) (connected bool, err error) {
	dialCtx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	conn, err := orSystem(g.sockets).Dial(dialCtx, g.bind, addr)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(answerWait))
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	return true, talk(conn)
}

// ask returns the peer's answer, or why there is none.
func (g greeter) ask(ctx context.Context, addr netip.AddrPort, q question) (answer, *fault.Fault) {
	var a answer
	connected, err := g.connect(ctx, addr, func(conn net.Conn) error {
		if err := writeMessage(conn, g.keys, &q); err != nil {
			return strangerError{}
		}
		return readMessage(conn, g.keys, &a)
	})
	return a, g.explain(ctx, addr, connected, err)
}

// explain words the failure of an exchange, if it failed.
func (g greeter) explain(ctx context.Context, addr netip.AddrPort, connected bool, err error) *fault.Fault {
	if err == nil {
		return nil
	}
	if bad, ok := errors.AsType[keyError](err); ok {
		return keyFault(addr.String(), g.keys, bad.peerHasKey)
	}
	if other, ok := errors.AsType[formError](err); ok {
		return formFault(addr, other.form)
	}
	if stranger, ok := errors.AsType[strangerError](err); ok {
		return g.identifyStranger(ctx, addr, stranger.said)
	}
	return dialFault(addr, connected, err)
}
