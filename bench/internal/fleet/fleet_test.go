package fleet

import (
	"encoding/json"
	"flag"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

var (
	planFlag    = flag.String("plan", "", "run this Plan, given as JSON, in place of the small ones")
	outcomeFlag = flag.String("outcome", "", "write its Outcome to this `file`")
)

func run(t *testing.T, p Plan) (o Outcome) {
	synctest.Test(t, func(t *testing.T) {
		var err error
		if o, err = p.Run(t.Context(), func(name string, phase Phase) { t.Logf("%s: %+v", name, phase) }); err != nil {
			t.Fatal(err)
		}
	})
	return o
}

// TestAFleetConverges is also how `bench gossip` gets virtual time, which only a test can have.
func TestAFleetConverges(t *testing.T) {
	if *planFlag != "" {
		runPlan(t)
		return
	}
	const members, timeout = 30, 5 * time.Minute
	ours, plain := run(t, Plan{Muster, members, timeout}), run(t, Plan{Serf, members, timeout})
	for _, o := range []Outcome{ours, plain} {
		for name, p := range map[string]Phase{"cold start": o.Cold, "idle": o.Idle, "loss": o.Loss} {
			if p.Quiet == 0 || p.Sent == 0 || p.FalseFailures > 0 || p.Troubled > 0 {
				t.Errorf("%s, %s: %+v", o.Product, name, p)
			}
		}
	}
	if ours.Idle.Sent > 3*plain.Idle.Sent {
		t.Errorf("an idle member sends %d bytes, and one of plain serf %d", ours.Idle.Sent, plain.Idle.Sent)
	}
}

func runPlan(t *testing.T) {
	var p Plan
	if err := json.Unmarshal([]byte(*planFlag), &p); err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(run(t, p))
	if err == nil {
		err = os.WriteFile(*outcomeFlag, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}
