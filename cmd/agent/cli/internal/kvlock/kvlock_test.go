package kvlock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
)

func TestKeepSession(t *testing.T) {
	down := errors.New("no leader")
	for name, c := range map[string]struct {
		// answer is given the seconds since the session was made.
		answer     func(ctx context.Context, second int) error
		calls, err string
		ends       time.Duration
	}{
		"steady": {func(context.Context, int) error { return nil }, "[5 10 15 20 25 30]", "<nil>", 32 * time.Second},
		"a short outage": {func(_ context.Context, s int) error {
			return map[int]error{10: down, 11: down}[s]
		}, "[5 10 11 12 17 22 27]", "<nil>", 32*time.Second - time.Millisecond},
		"a long outage": {func(context.Context, int) error { return down }, "[5 6 7 8 9 10 11 12 13 14 15]", "no leader", sessionTTL},
		"a silent agent": {func(ctx context.Context, s int) error {
			if s > 5 {
				<-ctx.Done()
			}
			return ctx.Err()
		}, "[5 10]", "could not be renewed", 5*time.Second + sessionTTL},
		"an ended session": {func(context.Context, int) error {
			return &apiclient.StatusError{Status: http.StatusNotFound}
		}, "[5]", "has ended", 5 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			limit := time.Minute
			if c.err == "<nil>" {
				limit = c.ends
			}
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			began, calls := time.Now(), []int{}
			err := keepSession(ctx, began, func(ctx context.Context) error {
				calls = append(calls, int(time.Since(began).Seconds()))
				return c.answer(ctx, calls[len(calls)-1])
			})
			if fmt.Sprint(calls) != c.calls || !strings.Contains(fmt.Sprint(err), c.err) || time.Since(began) != c.ends {
				t.Errorf("%s: renewed at %v, and returned %v after %v", name, calls, err, time.Since(began))
			}
		})
	}
}
