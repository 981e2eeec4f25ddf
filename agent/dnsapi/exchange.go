package dnsapi

import (
	"net"
	"slices"
	"sort"

	"github.com/miekg/dns"
)

const (
	// maxUDPSize is the largest datagram that is sent, whatever the asker offers. macOS sends none much larger.
	maxUDPSize = 8192
	// smallestRecord is a compressed A record.
	smallestRecord = 16
)

// exchange is one question and its reply in the making.
type exchange struct {
	request *dns.Msg
	remote  net.Addr
	tcp     bool
	// size is the most bytes that the reply may take, and most is the most answers.
	size, most int
	edns       *dns.OPT
	subnet     *dns.EDNS0_SUBNET

	// known, if set, is the records of the name that was asked.
	known *records
	form  form
	reply dns.Msg
	// glueEnds[i] counts the additional records that answers 0 to i need. Any after those are only nice to have.
	glueEnds []int
	// cut says that answers were left out for lack of room.
	cut bool
}

func newExchange(req *dns.Msg, remote net.Addr) *exchange {
	x := &exchange{request: req, remote: remote, size: dns.MinMsgSize, edns: req.IsEdns0()}
	x.reply.MsgHdr = dns.MsgHdr{
		Id: req.Id, Response: true, Opcode: req.Opcode, RecursionDesired: req.RecursionDesired, CheckingDisabled: req.CheckingDisabled,
	}
	x.reply.Question = req.Question
	if x.edns != nil {
		x.size = min(max(int(x.edns.UDPSize()), dns.MinMsgSize), maxUDPSize)
		for _, option := range x.edns.Option {
			if subnet, ok := option.(*dns.EDNS0_SUBNET); ok {
				x.subnet = subnet
			}
		}
	}
	if _, x.tcp = remote.(*net.TCPAddr); x.tcp {
		x.size = dns.MaxMsgSize
	}
	x.most = x.size / smallestRecord
	return x
}

// sourceIP is the address that the question is about: the client subnet that a resolver passed on, or the asker's own.
func (x *exchange) sourceIP() string {
	if x.subnet != nil && x.subnet.SourceNetmask > 0 {
		return x.subnet.Address.String()
	}
	host, _, _ := net.SplitHostPort(x.remote.String())
	return host
}

// room returns how many of n more answers the reply can take.
func (x *exchange) room(n int) int {
	left := max(x.most-len(x.reply.Answer), 0)
	x.cut = x.cut || n > left
	return min(n, left)
}

// fail empties the reply and gives it an error code.
func (x *exchange) fail(rcode int) {
	x.reply.Rcode, x.reply.Authoritative = rcode, false
	x.reply.Answer, x.reply.Ns, x.reply.Extra, x.glueEnds, x.cut = nil, nil, nil, nil, false
}

func (x *exchange) replyOPT() []dns.RR {
	if x.edns == nil {
		return nil
	}
	opt := &dns.OPT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT, Class: maxQuestionSize}}
	opt.SetDo(x.edns.Do()) // RFC 3225
	if x.subnet != nil {
		// Scope 0 tells a resolver that the answer holds for every client.
		subnet := *x.subnet
		if subnet.SourceScope = 0; x.form == formQuery {
			subnet.SourceScope = subnet.SourceNetmask
		}
		opt.Option = []dns.EDNS0{&subnet}
	}
	return []dns.RR{opt}
}

// pack encodes the reply into buf, or elsewhere if that is too small. To make it fit it leaves out
// optional records first, and then answers together with their addresses.
func (x *exchange) pack(buf []byte, enableTruncate bool) ([]byte, error) {
	m, opt := &x.reply, x.replyOPT()
	answers, extra := m.Answer, m.Extra
	if m.Extra = opt; len(extra) > 0 {
		m.Extra = slices.Concat(extra, opt)
	}
	// Over TCP there is nothing better to try.
	signal := enableTruncate && !x.tcp
	m.Truncated = x.cut && signal
	if wire, err := m.PackBuffer(buf); err != nil || len(wire) <= x.size {
		return wire, err
	}
	keep := func(n int) {
		glue := 0
		if n > 0 && len(x.glueEnds) > 0 {
			glue = x.glueEnds[min(n, len(x.glueEnds))-1]
		}
		m.Answer, m.Extra = answers[:n], slices.Concat(extra[:glue], opt)
	}
	n := sort.Search(len(answers), func(i int) bool {
		keep(i + 1)
		return m.Len() > x.size
	})
	if keep(n); m.Len() > x.size {
		m.Ns = nil
	}
	// An empty reply without the flag would say that there is no such record.
	m.Truncated = m.Truncated || (n < len(answers) && (signal || n == 0))
	return m.PackBuffer(buf)
}
