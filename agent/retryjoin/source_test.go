package retryjoin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type answerFunc func(context.Context) (Result, error)

func (f answerFunc) Lookup(ctx context.Context) (Result, error) { return f(ctx) }

// sourceAnswering parses entry and replaces DNS, and the provider too if answer is set.
func sourceAnswering(t *testing.T, entry string, answer answerFunc) *Source {
	source := mustParseEntry(t, entry)
	if answer != nil {
		source.provider = answer
	}
	source.resolve = func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if host == "both.test" {
			return []netip.Addr{netip.MustParseAddr("::2"), netip.MustParseAddr("::ffff:127.0.0.2")}, nil
		}
		return nil, &net.DNSError{Name: host, Err: "it failed", IsNotFound: host != "broken.test"}
	}
	return source
}

func lookupFailure(t *testing.T, source *Source) (Found, *Error) {
	t.Helper()
	found, err := source.Lookup(t.Context(), 8301)
	var failure *Error
	if !errors.As(err, &failure) {
		t.Fatalf("%s: got %v, want an *Error", source, err)
	}
	return found, failure
}

func TestLookupOfAddresses(t *testing.T) {
	for entry, want := range map[string]string{
		"127.0.0.1":          "[127.0.0.1:8301]",
		"127.0.0.1:9":        "[127.0.0.1:9]",
		"::1":                "[[::1]:8301]",
		"[::1]":              "[[::1]:8301]",
		"[0:0::0001]:9":      "[[::1]:9]",
		"fe80::1%eth0":       "[[fe80::1%eth0]:8301]",
		"[::ffff:127.0.0.1]": "[127.0.0.1:8301]",
		"both.test:9":        "[127.0.0.2:9 [::2]:9]",
	} {
		source := sourceAnswering(t, entry, nil)
		if found, err := source.Lookup(t.Context(), 8301); err != nil || fmt.Sprint(found.Addrs) != want {
			t.Errorf("%s: got %v, %v", entry, found.Addrs, err)
		}
		if source.Static() == strings.HasPrefix(entry, "both") {
			t.Errorf("%s: Static is %v", entry, source.Static())
		}
	}
	for entry, want := range map[string]Reason{"gone.test": ReasonNoAddresses, "broken.test": ReasonSourceFailed} {
		if _, failure := lookupFailure(t, sourceAnswering(t, entry, nil)); failure.Reason != want || !strings.Contains(failure.Error(), entry) {
			t.Errorf("%s: got %s: %v", entry, failure.Reason, failure)
		}
	}
}

func TestLookupOrdersPortsAndSkipsBadTokens(t *testing.T) {
	source := sourceAnswering(t, "provider=cloud port=7", func(ctx context.Context) (Result, error) {
		if GossipPort(ctx) != 7 {
			t.Errorf("GossipPort is %d", GossipPort(ctx))
		}
		return Result{Addrs: []string{"[::1]:9", "127.0.0.2", "bad!", "both.test", "broken.test", "0.0.0.0", "127.0.0.2:7"}}, nil
	})
	found, err := source.Lookup(t.Context(), 8301)
	if err != nil || fmt.Sprint(found.Addrs) != "[127.0.0.2:7 [::1]:9 [::2]:7]" || len(found.Skipped) != 3 {
		t.Errorf("got %v, %v", found, err)
	}
}

func TestLookupScrubsEverything(t *testing.T) {
	const secret = "CANARY/+="
	source := sourceAnswering(t, "provider=cloud token="+secret, func(context.Context) (Result, error) {
		long := strings.Repeat("x", maxMessageBytes-20) + "\n\x1b " + secret + " CANARY%2F%2B%3D" + strings.Repeat("é", 99)
		return Result{Addrs: []string{"127.0.0.1", secret}, Query: secret, Skipped: []Skip{{secret, secret}}},
			fmt.Errorf("wrapped: %w", &Error{Reason: ReasonThrottled, RetryAfter: time.Second, Hint: secret, Err: errors.New(long)})
	})
	found, failure := lookupFailure(t, source)
	if len(found.Addrs) != 1 || failure.Reason != ReasonThrottled || failure.RetryAfter != time.Second || len(failure.Error()) > maxMessageBytes {
		t.Errorf("got %v, %+v", found, *failure)
	}
	if out := fmt.Sprint(found, failure, failure.Hint, errors.Unwrap(failure.Err)); strings.Contains(out, "CAN") || strings.ContainsAny(out, "\n\x1b") {
		t.Errorf("not scrubbed: %q", out)
	}
}

func TestLookupSurvivesBadProviders(t *testing.T) {
	for want, answer := range map[string]answerFunc{
		"panicked: boom":     func(context.Context) (Result, error) { panic("boom") },
		"panicked: runtime":  func(context.Context) (Result, error) { return Result{}, &Error{} },
		"more than 10000":    func(context.Context) (Result, error) { return Result{Addrs: make([]string, maxResultAddrs+1)}, nil },
		"from tag=x in west": func(context.Context) (Result, error) { return Result{Query: "tag=x in west"}, nil },
	} {
		source := sourceAnswering(t, "provider=cloud", answer)
		for range 2 {
			if _, failure := lookupFailure(t, source); !strings.Contains(failure.Error(), want) || failure.Reason == "" {
				t.Errorf("got %s: %v, want %q", failure.Reason, failure, want)
			}
		}
	}
}

func TestLookupLeavesAHungProviderBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls, release := 0, make(chan struct{})
		source := sourceAnswering(t, "provider=cloud timeout=3s", func(context.Context) (Result, error) {
			calls++
			<-release
			return Result{Addrs: []string{"::1"}}, nil
		})
		for range 3 {
			start := time.Now()
			_, failure := lookupFailure(t, source)
			if took := time.Since(start); took < 3*time.Second || took > 3*time.Second+lookupGrace || !errors.Is(failure, context.DeadlineExceeded) {
				t.Errorf("after %v: %v", took, failure)
			}
		}
		close(release)
		if _, err := source.Lookup(t.Context(), 1); err != nil || calls != 2 {
			t.Errorf("after %d calls: %v", calls, err)
		}
	})
}
