// Goprovider shows a join source written in Go: provider=range lists consecutive addresses.
//
//	go run ./examples/sources/goprovider 'provider=range first=10.0.0.11 count=3'
//
// To use a provider in the agent, add its Spec to the list in agent/retryjoin/provider/all.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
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

func discover(entry string) error {
	source, err := retryjoin.NewRegistry(spec()).Parse(entry)
	if err != nil {
		return err
	}
	found, err := source.Lookup(context.Background(), 8301)
	for _, addr := range found.Addrs {
		fmt.Println(addr)
	}
	return err
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: goprovider 'provider=range first=10.0.0.11 count=3'")
		os.Exit(2)
	}
	if err := discover(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
