package dnsapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// penalty is how long a recursor that did not answer goes to the back of the line.
const penalty = 30 * time.Second

type recursor struct {
	addr     string
	failedAt atomic.Pointer[time.Time]
}

// recursors passes questions on, to each in the order configured until one answers.
type recursors struct {
	list    []*recursor
	timeout time.Duration
	pending slots
}

// replaced returns another list, which shares the bound on questions and remembers who has been silent.
func (rs *recursors) replaced(addrs []string, timeout time.Duration) *recursors {
	next := &recursors{timeout: timeout, pending: rs.pending}
	for _, addr := range addrs {
		r := &recursor{addr: addr}
		if i := slices.IndexFunc(rs.list, func(old *recursor) bool { return old.addr == addr }); i >= 0 {
			r = rs.list[i]
		}
		next.list = append(next.list, r)
	}
	return next
}

func (rs *recursors) inOrder() []*recursor {
	var sound, failing []*recursor
	for _, r := range rs.list {
		if at := r.failedAt.Load(); at != nil && time.Since(*at) < penalty {
			failing = append(failing, r)
		} else {
			sound = append(sound, r)
		}
	}
	return append(sound, failing...)
}

// forward returns the first reply that is NOERROR or NXDOMAIN.
func (rs *recursors) forward(ctx context.Context, req *dns.Msg, tcp bool) (*dns.Msg, error) {
	if !rs.pending.take() {
		return nil, errBusy
	}
	defer rs.pending.release()
	// The asker's own ID may be easy to guess.
	onward := *req
	onward.Id = dns.Id()
	var errs []error
	for _, r := range rs.inOrder() {
		reply, err := rs.exchange(ctx, r.addr, &onward, tcp)
		if err == nil && reply.Truncated && !tcp {
			// If TCP fails, the truncated reply still tells the asker what to do.
			if whole, err := rs.exchange(ctx, r.addr, &onward, true); err == nil {
				reply = whole
			}
		}
		if err != nil {
			r.failedAt.Store(new(time.Now()))
			errs = append(errs, fmt.Errorf("recursor %s: %w", r.addr, err))
			continue
		}
		r.failedAt.Store(nil)
		if reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError {
			reply.Id, reply.Question = req.Id, req.Question
			return reply, nil
		}
		errs = append(errs, fmt.Errorf("recursor %s answered %s", r.addr, dns.RcodeToString[reply.Rcode]))
	}
	return nil, errors.Join(errs...)
}

func (rs *recursors) exchange(ctx context.Context, addr string, req *dns.Msg, tcp bool) (*dns.Msg, error) {
	client := dns.Client{Net: "udp", Timeout: rs.timeout, UDPSize: maxQuestionSize}
	if tcp {
		client.Net = "tcp"
	}
	conn, err := client.DialContext(ctx, addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// The client heeds a context's deadline, but not its cancellation.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, req, conn)
	if err != nil {
		return nil, err
	}
	if len(reply.Question) > 0 && dns.CanonicalName(reply.Question[0].Name) != dns.CanonicalName(req.Question[0].Name) {
		return nil, errors.New("the reply is to another question")
	}
	return reply, nil
}

// resolve returns the addresses of a host name and the aliases that lead to them, or nothing.
func (rs *recursors) resolve(ctx context.Context, host string, qtype uint16) []dns.RR {
	if len(rs.list) == 0 {
		return nil
	}
	reply, err := rs.forward(ctx, new(dns.Msg).SetQuestion(host, qtype), false)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(reply.Answer, func(rr dns.RR) bool {
		return rr.Header().Rrtype != qtype && rr.Header().Rrtype != dns.TypeCNAME
	})
}
