package consensus

import (
	"context"
	"sync"
	"time"
)

// Gather asks all the servers but one at once, and returns the answers that come within the wait.
func Gather[T any](ctx context.Context, wait time.Duration, ids []string, except string, ask func(ctx context.Context, id string) (T, error)) map[string]T {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var mu sync.Mutex
	var wg sync.WaitGroup
	answers := map[string]T{}
	for _, id := range ids {
		if id == except {
			continue
		}
		wg.Go(func() {
			if answer, err := ask(ctx, id); err == nil {
				mu.Lock()
				defer mu.Unlock()
				answers[id] = answer
			}
		})
	}
	wg.Wait()
	return answers
}
