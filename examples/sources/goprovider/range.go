package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"

	"example.com/muster/agent/retryjoin"
)

// spec declares the keys. Muster checks them, and adds port= and timeout=.
func spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "range",
		Keys: []retryjoin.Key{{Name: "first", Required: true}, {Name: "count", Required: true}},
		New:  newRange,
	}
}

type addrRange struct {
	first netip.Addr
	count uint64
}

// newRange runs when the config is loaded, so a mistake stops `agent validate` and start-up.
func newRange(args retryjoin.Args) (retryjoin.Provider, error) {
	first, err := netip.ParseAddr(args.Get("first"))
	if err != nil {
		return nil, errors.New("first must be an IP address")
	}
	count, err := strconv.ParseUint(args.Get("count"), 10, 8)
	if err != nil {
		return nil, errors.New("count must be a number up to 255")
	}
	return addrRange{first, count}, nil
}

// Lookup runs in every round. One that calls an API passes the context on, and returns a
// *retryjoin.Error when it knows why it failed.
func (r addrRange) Lookup(context.Context) (retryjoin.Result, error) {
	result := retryjoin.Result{Query: fmt.Sprintf("%d addresses from %s", r.count, r.first)}
	for addr, left := r.first, r.count; left > 0 && addr.IsValid(); addr, left = addr.Next(), left-1 {
		result.Addrs = append(result.Addrs, addr.String())
	}
	return result, nil
}
