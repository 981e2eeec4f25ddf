package dnsapi

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"example.com/muster/internal/model"
)

const (
	// maxAliases bounds a chain of CNAME records, and the host names that one SRV answer resolves.
	maxAliases = 3
	// maxNameServers is as many as Consul lists.
	maxNameServers = 3
)

// question is a name inside one of the agent's zones.
type question struct {
	subject
	// owner is the name as it was asked.
	owner string
	zone  string
	qtype uint16
	// depth counts the CNAME records that led here.
	depth int
	// ttl is set once the name has been looked up.
	ttl uint32
}

// ours parses a name if it is inside a zone. Where one zone holds the other, the inner one wins.
func (s *responder) ours(name string, qtype uint16) (question, bool) {
	lower := strings.ToLower(name)
	for _, zone := range s.zones {
		if relative, ok := within(lower, zone); ok {
			return question{subject: parseName(relative, s.opts.Datacenter), owner: name, zone: zone, qtype: qtype}, true
		}
	}
	return question{}, false
}

// answer fills in the whole reply to a question of ours.
func (s *responder) answer(ctx context.Context, x *exchange, q question) {
	x.reply.Authoritative = true
	if limit := s.opts.UDPAnswerLimit; limit > 0 && x.size == dns.MinMsgSize && (q.form == formService || q.form == formQuery) {
		x.most = min(x.most, limit)
	}
	exists, err := s.resolve(ctx, x, q)
	switch {
	case err != nil:
		s.complain("cannot answer a DNS question", q.owner, err)
		x.fail(dns.RcodeServerFailure)
	case !exists && !s.leadsOn(q):
		x.reply.Rcode = dns.RcodeNameError
		fallthrough
	case len(x.reply.Answer) == 0:
		x.reply.Ns = []dns.RR{s.soa(q.zone, q.zone)}
	}
}

// resolve adds the records of q to the reply.
func (s *responder) resolve(ctx context.Context, x *exchange, q question) (exists bool, err error) {
	var r *records
	switch q.form {
	case formUnknown:
		return false, nil
	case formBranch:
		return true, nil
	case formDatacenter:
		return s.catalog.hasDatacenter(ctx, &s.opts, q.datacenter)
	case formApex:
		return true, s.apex(ctx, x, q)
	case formAddr:
		ip, ok := parseHexAddr(q.name)
		if !ok {
			return false, nil
		}
		b := newBuilder(s.opts.shape(), s.opts.Datacenter, "")
		r = b.node(&model.Node{Address: ip.String()})
	default:
		if r, err = s.catalog.lookUp(ctx, &s.opts, q.subject, x); err != nil || !r.exists {
			return false, err
		}
	}
	q.ttl = s.ttl(q.subject, r)
	switch {
	case q.qtype == dns.TypeSRV && len(r.instances) > 0:
		s.addSRV(ctx, x, q, r)
	case len(r.hosts) > 0 && len(r.v4)+len(r.v6) == 0 && (q.qtype != dns.TypeTXT || len(r.txt) == 0):
		// A name has one CNAME or other records, so host names count only where there is no IP address.
		host := r.hosts[r.pick(len(r.hosts), 1, nil)[0]]
		x.reply.Answer = append(x.reply.Answer, &dns.CNAME{Hdr: header(q.owner, dns.TypeCNAME, q.ttl), Target: host})
		if q.qtype == dns.TypeA || q.qtype == dns.TypeAAAA {
			found := s.chase(ctx, x, host, q.qtype, q.depth)
			x.reply.Answer = append(x.reply.Answer, found[:x.room(len(found))]...)
		}
	default:
		s.addAddresses(x, q, r)
	}
	return true, nil
}

// ttl is not kept with the records, so that they outlast a reload that changes it.
func (s *responder) ttl(of subject, r *records) uint32 {
	switch of.form {
	case formService:
		return seconds(s.opts.serviceTTL(of.name))
	case formQuery:
		return r.ttl
	}
	return seconds(s.opts.NodeTTL)
}

func header(owner string, rrtype uint16, ttl uint32) dns.RR_Header {
	return dns.RR_Header{Name: owner, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}

// pick returns k of the numbers below n, in random order unless r is ordered. It uses buf if that has room.
func (r *records) pick(n, k int, buf []int) []int {
	out := buf[:0]
	if !r.ordered && n > 8*k {
		// A few out of many must not cost as much as all of them.
		for taken := make(map[int]bool, k); len(out) < k; {
			if i := rand.N(n); !taken[i] {
				taken[i], out = true, append(out, i)
			}
		}
		return out
	}
	for i := range n {
		out = append(out, i)
	}
	for i := 0; i < k && !r.ordered; i++ {
		j := i + rand.N(n-i)
		out[i], out[j] = out[j], out[i]
	}
	return out[:k]
}

func (s *responder) addAddresses(x *exchange, q question, r *records) {
	var v4, v6 []net.IP
	if q.qtype == dns.TypeA || q.qtype == dns.TypeANY {
		v4 = r.v4
	}
	if q.qtype == dns.TypeAAAA || q.qtype == dns.TypeANY {
		v6 = r.v6
	}
	n := len(v4) + len(v6)
	wanted := n
	if s.opts.ARecordLimit > 0 {
		wanted = min(n, s.opts.ARecordLimit)
	}
	var buf [64]int
	picked := r.pick(n, x.room(wanted), buf[:])
	x.reply.Answer = slices.Grow(x.reply.Answer, len(picked))
	// One allocation holds all the A records.
	block := make([]dns.A, 0, min(len(picked), len(v4)))
	for _, i := range picked {
		if i < len(v4) {
			block = append(block, dns.A{Hdr: header(q.owner, dns.TypeA, q.ttl), A: v4[i]})
			x.reply.Answer = append(x.reply.Answer, &block[len(block)-1])
		} else {
			x.reply.Answer = append(x.reply.Answer, &dns.AAAA{Hdr: header(q.owner, dns.TypeAAAA, q.ttl), AAAA: v6[i-len(v4)]})
		}
	}
	if q.qtype == dns.TypeTXT || q.qtype == dns.TypeANY {
		x.reply.Answer = appendTXT(x.reply.Answer, q.owner, q.ttl, r.txt[:x.room(len(r.txt))])
	} else if s.opts.NodeMetaTXT && len(picked) > 0 {
		x.reply.Extra = appendTXT(x.reply.Extra, q.owner, q.ttl, r.txt)
	}
}

func appendTXT(to []dns.RR, owner string, ttl uint32, txt [][]string) []dns.RR {
	for _, parts := range txt {
		to = append(to, &dns.TXT{Hdr: header(owner, dns.TypeTXT, ttl), Txt: parts})
	}
	return to
}

func (a address) appendTo(to []dns.RR, owner string, ttl uint32) []dns.RR {
	if a.v4 != nil {
		to = append(to, &dns.A{Hdr: header(owner, dns.TypeA, ttl), A: a.v4})
	}
	if a.v6 != nil {
		to = append(to, &dns.AAAA{Hdr: header(owner, dns.TypeAAAA, ttl), AAAA: a.v6})
	}
	return to
}

func (s *responder) addSRV(ctx context.Context, x *exchange, q question, r *records) {
	var optional []dns.RR
	glued, described, chased := map[string]bool{}, map[string]bool{}, 0
	for _, i := range r.pick(len(r.instances), x.room(len(r.instances)), nil) {
		in := &r.instances[i]
		target := in.host
		if target == "" {
			target = under(in.target, q.zone)
		}
		x.reply.Answer = append(x.reply.Answer, &dns.SRV{
			Hdr: header(q.owner, dns.TypeSRV, q.ttl), Priority: 1, Weight: in.weight, Port: in.port, Target: target,
		})
		if !glued[target] {
			glued[target] = true
			x.reply.Extra = in.appendTo(x.reply.Extra, target, q.ttl)
			if in.host != "" && chased < maxAliases {
				found := s.chase(ctx, x, in.host, dns.TypeA, q.depth)
				// A recursor that gives nothing may be timing out, and the asker is waiting.
				if optional, chased = append(optional, found...), chased+1; len(found) == 0 {
					chased = maxAliases
				}
			}
		}
		x.glueEnds = append(x.glueEnds, len(x.reply.Extra))
		if len(in.txt) > 0 && !described[in.node] {
			described[in.node] = true
			optional = appendTXT(optional, under(in.node, q.zone), q.ttl, in.txt)
		}
	}
	x.reply.Extra = append(x.reply.Extra, optional...)
}

// under completes a relative name that ends in a dot.
func under(relative, zone string) string { return relative + strings.TrimPrefix(zone, ".") }

// chase resolves the target of a CNAME or SRV record as far as it can. What it cannot is left to the asker.
func (s *responder) chase(ctx context.Context, x *exchange, host string, qtype uint16, depth int) []dns.RR {
	q, ok := s.ours(host, qtype)
	if !ok {
		return s.recursors.resolve(ctx, host, qtype)
	}
	if q.depth = depth + 1; q.depth >= maxAliases {
		return nil
	}
	inner := &exchange{remote: x.remote, subnet: x.subnet, most: x.most}
	_, _ = s.resolve(ctx, inner, q)
	return inner.reply.Answer
}

func (s *responder) soa(owner, zone string) dns.RR {
	timers := s.opts.SOA
	return &dns.SOA{
		Hdr: header(owner, dns.TypeSOA, timers.MinTTL), Ns: under("ns.", zone), Mbox: under("hostmaster.", zone),
		Serial: uint32(time.Now().Unix()), Refresh: timers.Refresh, Retry: timers.Retry, Expire: timers.Expire, Minttl: timers.MinTTL,
	}
}

// apex answers for the zone itself. Its name servers are some of the healthy servers.
func (s *responder) apex(ctx context.Context, x *exchange, q question) error {
	section := &x.reply.Answer
	switch q.qtype {
	case dns.TypeSOA, dns.TypeANY:
		x.reply.Answer, section = []dns.RR{s.soa(q.owner, q.zone)}, &x.reply.Ns
	case dns.TypeNS:
	default:
		return nil
	}
	r, err := s.catalog.lookUp(ctx, &s.opts, subject{form: formService, name: model.ConsulServiceName}, x)
	if err != nil {
		if q.qtype != dns.TypeNS {
			return nil
		}
		return err
	}
	ttl := seconds(s.opts.NodeTTL)
	for _, i := range r.pick(len(r.instances), min(len(r.instances), maxNameServers), nil) {
		if in := &r.instances[i]; in.target != "" {
			*section = append(*section, &dns.NS{Hdr: header(q.owner, dns.TypeNS, ttl), Ns: under(in.target, q.zone)})
			x.reply.Extra = in.appendTo(x.reply.Extra, under(in.target, q.zone), ttl)
		}
	}
	return nil
}
