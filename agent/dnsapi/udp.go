package dnsapi

import (
	"bytes"
	"context"
	"errors"
	"net"
	"time"

	"github.com/miekg/dns"
)

// udpReader answers a question itself if the records are in memory, since starting a goroutine and growing its stack
// costs as much as the answer. It leaves the others to the library, which gives each a goroutine.
type udpReader struct {
	dns.PacketConnReader
	ctx    context.Context
	server *Server
	buf    [maxQuestionSize]byte
}

func (r *udpReader) ReadUDP(conn *net.UDPConn, _ time.Duration) ([]byte, *dns.SessionUDP, error) {
	w := &udpWriter{conn: conn, anyAddress: conn.LocalAddr().(*net.UDPAddr).IP.IsUnspecified()}
	for req := new(dns.Msg); ; {
		n, session, err := dns.ReadFromSessionUDP(conn, r.buf[:])
		if errors.Is(err, net.ErrClosed) {
			return nil, nil, err
		} else if err != nil {
			// It concerns one datagram, as when Windows reports an oversized one, or it is the deadline of a shutdown.
			// The library skips a message that is too short, and then checks which.
			return nil, nil, nil
		}
		s := r.server.current.Load()
		known := s.atHand(r.buf[:n], req)
		if known == nil {
			return bytes.Clone(r.buf[:n]), session, nil
		}
		w.session = session
		s.respond(r.ctx, w, req, known)
	}
}

// atHand reads a message into req. It returns the records if that is an ordinary question which needs nobody else.
func (s *responder) atHand(wire []byte, req *dns.Msg) *records {
	// A query with one question, and nothing else but perhaps an OPT record.
	const counts = "\x00\x01\x00\x00\x00\x00\x00"
	if len(wire) < 12 || wire[2]&0xf8 != 0 || string(wire[4:11]) != counts || wire[11] > 1 || req.Unpack(wire) != nil || len(req.Question) != 1 {
		return nil
	}
	q, ours := s.ours(req.Question[0].Name, req.Question[0].Qtype)
	if !ours || (q.form != formService && q.form != formNode) {
		return nil
	}
	// A host name may have to be resolved.
	if r := s.catalog.viewed(&s.opts, viewKey{q.subject, s.opts.shape(), s.opts.Token()}); r != nil && len(r.hosts) == 0 {
		return r
	}
	return nil
}

// replyWriter is the part of dns.ResponseWriter that a reply needs.
type replyWriter interface {
	RemoteAddr() net.Addr
	Write([]byte) (int, error)
	Close() error
}

type udpWriter struct {
	conn *net.UDPConn
	// anyAddress says that each reply must be told to leave from the address that its question came to.
	anyAddress bool
	session    *dns.SessionUDP
}

func (w *udpWriter) RemoteAddr() net.Addr { return w.session.RemoteAddr() }

func (w *udpWriter) Write(wire []byte) (int, error) {
	if w.anyAddress {
		return dns.WriteToSessionUDP(w.conn, wire, w.session)
	}
	return w.conn.WriteTo(wire, w.RemoteAddr())
}

func (*udpWriter) Close() error { return nil }
