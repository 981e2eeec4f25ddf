package stampede

import (
	"cmp"
	"encoding/json"
	"os"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

// TestScenarios is also how `bench stampede` gets virtual time, which only a test can have.
func TestScenarios(t *testing.T) {
	clients, err := strconv.Atoi(cmp.Or(os.Getenv("STAMPEDE_CLIENTS"), "50"))
	if err != nil {
		t.Fatal(err)
	}
	var outcomes []Outcome
	for _, s := range Scenarios() {
		synctest.Test(t, func(t *testing.T) {
			o, err := s.Run(t.Context(), clients)
			if err != nil {
				t.Fatal(err)
			}
			outcomes = append(outcomes, o)
			total := 0
			for _, n := range o.Calls {
				total += n
			}
			// A client gets ten quick look-ups, and then one in each retry_interval, less its jitter.
			most := clients * (10 + int((s.Down+o.Took)/(24*time.Second)))
			if s.Down == 0 && s.Limit == 0 {
				most = clients
			}
			if o.Joined != clients || total < clients || total > most {
				t.Errorf("%s: %d clients joined with %d calls, want %d with at most %d", s.Name, o.Joined, total, clients, most)
			}
		})
	}
	if file := os.Getenv("STAMPEDE_OUTCOMES"); file != "" {
		data, err := json.Marshal(outcomes)
		if err == nil {
			err = os.WriteFile(file, data, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}
