package rpc

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestDeliverResendsOnlyUnderAnID(t *testing.T) {
	const ok = Code(255)
	for name, tc := range map[string]struct {
		mark    uint64
		answers []Code
		// copies has a letter for each: plain, first with an ID, or resent.
		copies string
		want   Code
	}{
		"a lost answer":                     {9, []Code{Interrupted, NoLeader, Interrupted, ok}, "frrr", ok},
		"an election is no loss":            {9, []Code{NoLeader, Unreachable, Denied}, "fff", Denied},
		"a remembered error":                {9, []Code{Interrupted, Conflict}, "fr", Conflict},
		"no mark":                           {0, []Code{Interrupted}, "p", Interrupted},
		"a stale mark on the only copy":     {9, []Code{NoLeader, Forgotten, ok}, "ffp", ok},
		"and then a lost answer":            {9, []Code{Forgotten, Interrupted}, "fp", Interrupted},
		"forgotten after a lost answer":     {9, []Code{Interrupted, Forgotten}, "fr", Interrupted},
		"a refusal for load is not retried": {9, []Code{RateLimited}, "f", RateLimited},
		"nor does it deny an earlier copy":  {9, []Code{Interrupted, RateLimited}, "fr", Interrupted},
	} {
		synctest.Test(t, func(t *testing.T) {
			copies, ids := "", map[WriteID]bool{}
			_, err := Deliver(t.Context(), &Request{Write: true}, tc.mark, time.Second, never, func(req *Request) (*Response, error) {
				switch {
				case req.Resent:
					copies, ids[req.ID] = copies+"r", true
				case req.Identified():
					copies, ids[req.ID] = copies+"f", true
				default:
					copies += "p"
				}
				if code := tc.answers[len(copies)-1]; code != ok {
					return nil, Errorf(code, "failed")
				}
				return &Response{}, nil
			})
			if copies != tc.copies || len(ids) > 1 || (err == nil) != (tc.want == ok) || (err != nil && !Is(err, tc.want)) {
				t.Errorf("%s: copies %s with %d IDs, error %v", name, copies, len(ids), err)
			}
		})
	}
}

func TestAnOutageLongerThanTheHoldLeavesAWriteInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, err := Deliver(t.Context(), &Request{Write: true}, 9, 7*time.Second, never, func(req *Request) (*Response, error) {
			if req.Resent {
				return nil, ErrNoLeader
			}
			return nil, Errorf(Interrupted, "lost")
		})
		if took := time.Since(began); !Is(err, Interrupted) || !strings.Contains(err.Error(), "may or may not") || took > 7*time.Second+lastRetry {
			t.Errorf("%v after %v", err, took)
		}
	})
}
