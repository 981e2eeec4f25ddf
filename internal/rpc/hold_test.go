package rpc

import (
	"testing"
	"testing/synctest"
	"time"
)

func never() <-chan struct{} { return nil }

func TestHoldRetriesOnlyWhatIsSafe(t *testing.T) {
	for _, tc := range []struct {
		write bool
		code  Code
		want  int
	}{
		{true, NoLeader, 2}, {true, Unreachable, 2}, {true, Interrupted, 1}, {true, Internal, 1},
		{false, NoLeader, 2}, {false, Interrupted, 2}, {false, Denied, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			_, err := Hold(t.Context(), &Request{Write: tc.write}, time.Second, never, func(*Request) (*Response, error) {
				if tries++; tries == 1 {
					return nil, Errorf(tc.code, "failed")
				}
				return &Response{}, nil
			})
			if tries != tc.want || (err == nil) != (tc.want == 2) {
				t.Errorf("%+v: %d tries, error %v", tc, tries, err)
			}
		})
	}
}

func TestHoldGivesUpOnce(t *testing.T) {
	// Each attempt is either refused at once, or held by a server for its own limit.
	for _, held := range []time.Duration{0, 7*time.Second + time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			_, err := Hold(t.Context(), &Request{}, 7*time.Second, never, func(*Request) (*Response, error) {
				time.Sleep(held)
				return nil, ErrNoLeader
			})
			if took := time.Since(began); !Is(err, NoLeader) || took < 7*time.Second || took > 7*time.Second+lastRetry {
				t.Errorf("held %s: %v after %s", held, err, took)
			}
		})
	}
}

func TestABlockingReadKeepsItsDeadlineAcrossElections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, tries := time.Now(), 0
		req := &Request{Options: Options{MinIndex: 5, MaxWait: 5 * time.Minute}}
		_, err := Hold(t.Context(), req, 7*time.Second, never, func(req *Request) (*Response, error) {
			if tries++; tries <= 3 {
				time.Sleep(time.Minute)
				return nil, ErrNoLeader
			}
			time.Sleep(req.MaxWait)
			return &Response{}, nil
		})
		if took := time.Since(began); err != nil || took != 5*time.Minute {
			t.Errorf("%v after %s", err, took)
		}
	})
}
