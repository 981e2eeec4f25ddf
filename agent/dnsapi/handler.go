package dnsapi

import (
	"cmp"
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// serve answers one question.
func (s *Server) serve(ctx context.Context, w dns.ResponseWriter, req *dns.Msg) {
	s.current.Load().respond(ctx, w, req, nil)
}

// respond takes the records of the name if they are known, and then never waits.
func (s *responder) respond(ctx context.Context, w replyWriter, req *dns.Msg, known *records) {
	began := time.Now()
	x := newExchange(req, w.RemoteAddr())
	x.known = known
	x.reply.RecursionAvailable = len(s.opts.Recursors) > 0
	x.reply.Compress = !s.opts.DisableCompression
	relayed := s.route(ctx, x)

	buf := s.buffers.Get().(*[maxQuestionSize]byte)
	defer s.buffers.Put(buf)
	kind := x.form.String()
	var wire []byte
	var err error
	if relayed != nil {
		relayed.Truncate(x.size)
		// Truncate has turned compression on only if the reply needs it to fit.
		relayed.Compress = relayed.Compress || x.reply.Compress
		kind, x.reply.Rcode = "recursed", relayed.Rcode
		wire, err = relayed.PackBuffer(buf[:])
	} else {
		wire, err = x.pack(buf[:], s.opts.EnableTruncate)
	}
	if err != nil {
		s.complain("cannot encode a DNS reply", "", err)
		x.fail(dns.RcodeServerFailure)
		x.subnet = nil
		wire, err = x.pack(buf[:], false)
	}
	s.queries.Inc(kind, rcodeName(x.reply.Rcode))
	s.duration.Observe(time.Since(began), kind)
	if err == nil {
		_, err = w.Write(wire)
	}
	if err != nil {
		// Half a reply would garble the rest of a TCP stream.
		_ = w.Close()
	}
}

func rcodeName(rcode int) string {
	// The library knows this number by its other meaning.
	if rcode == dns.RcodeBadVers {
		return "BADVERS"
	}
	return cmp.Or(dns.RcodeToString[rcode], "other")
}

// route fills in the reply, or returns a recursor's.
func (s *responder) route(ctx context.Context, x *exchange) *dns.Msg {
	if len(x.request.Question) != 1 {
		x.fail(dns.RcodeFormatError)
		return nil
	}
	asked := x.request.Question[0]
	internet := asked.Qclass == dns.ClassINET || asked.Qclass == dns.ClassANY
	q, ours := s.ours(asked.Name, asked.Qtype)
	switch x.form = q.form; {
	case x.edns != nil && x.edns.Version() != 0:
		x.fail(dns.RcodeBadVers)
	case x.request.Opcode != dns.OpcodeQuery || asked.Qtype == dns.TypeAXFR || asked.Qtype == dns.TypeIXFR:
		x.fail(dns.RcodeNotImplemented)
	case ours && !internet:
		x.fail(dns.RcodeRefused)
	case ours:
		s.answer(ctx, x, q)
	default:
		if ip, ok := parseReverse(strings.ToLower(asked.Name)); ok && internet {
			return s.reverse(ctx, x, ip)
		}
		return s.recurse(ctx, x, dns.RcodeRefused)
	}
	return nil
}

// recurse asks the recursors. If there are none, the reply gets the code given.
func (s *responder) recurse(ctx context.Context, x *exchange, otherwise int) *dns.Msg {
	if len(s.opts.Recursors) == 0 {
		x.fail(otherwise)
		return nil
	}
	reply, err := s.recursors.forward(ctx, x.request, x.tcp)
	if err != nil {
		s.complain("no recursor answered a DNS question", x.request.Question[0].Name, err)
		x.fail(dns.RcodeServerFailure)
	}
	return reply
}

// reverse answers for the addresses in the catalog, and leaves the others to the recursors.
func (s *responder) reverse(ctx context.Context, x *exchange, ip netip.Addr) *dns.Msg {
	asked := x.request.Question[0]
	x.form = formReverse
	r, err := s.catalog.lookUp(ctx, &s.opts, subject{form: formReverse, name: ip.String()}, x)
	if err != nil {
		s.complain("cannot answer a DNS question", asked.Name, err)
		// The address may be in the catalog, so a recursor's word counts only if it has a name for it.
		if reply := s.recurse(ctx, x, dns.RcodeServerFailure); reply != nil && len(reply.Answer) > 0 {
			return reply
		}
		x.fail(dns.RcodeServerFailure)
		return nil
	}
	if !r.exists {
		return s.recurse(ctx, x, dns.RcodeNameError)
	}
	x.reply.Authoritative = true
	if asked.Qtype != dns.TypePTR && asked.Qtype != dns.TypeANY {
		x.reply.Ns = []dns.RR{s.soa(asked.Name, s.opts.Domain)}
		return nil
	}
	for _, name := range r.pointers[:x.room(len(r.pointers))] {
		x.reply.Answer = append(x.reply.Answer, &dns.PTR{Hdr: header(asked.Name, dns.TypePTR, 0), Ptr: under(name, s.opts.Domain)})
	}
	return nil
}

// complain logs at most one failure in ten seconds, since an outage fails every question alike.
func (s *responder) complain(message, name string, err error) {
	s.complaints.Do(func() { s.opts.Logger.Warn(message, "name", name, "error", err) })
}
