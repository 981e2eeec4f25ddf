//go:build outside && linux

package faults

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
)

type verb string

const (
	put            verb = "put"
	cas            verb = "cas"
	defaultRead    verb = "default read"
	consistentRead verb = "consistent read"
)

type outcome string

const (
	done     outcome = "done"
	rejected outcome = "rejected"
	// unknown is a write whose answer was lost. It may take effect at any later time, or never.
	unknown outcome = "in doubt"
)

// op is one call on a register. Every written value is unique, and "" is a missing key.
type op struct {
	verb         verb
	key          string
	value, old   string
	outcome      outcome
	via          string
	began, ended time.Duration
}

func (o op) String() string {
	return fmt.Sprintf("%v to %v, via %s: %s %s %q (old %q) %s", o.began, o.ended, o.via, o.verb, o.key, o.value, o.old, o.outcome)
}

func (o op) reads() bool { return o.verb == defaultRead || o.verb == consistentRead }

func step(state string, o op) (legal bool, next string) {
	switch {
	case o.reads():
		return state == o.value, state
	case o.outcome == rejected:
		return state != o.old, state
	}
	return o.verb == put || state == o.old, o.value
}

// check judges one key's history. Each write in doubt doubles the search, so those that nobody saw
// are left out, with the rejections that they might explain. Those that were seen did take effect.
func check(ops []op) porcupine.CheckResult {
	seen := map[string]bool{}
	for _, o := range ops {
		if o.reads() {
			seen[o.value] = true
		}
	}
	unseen := func(o op) bool { return o.outcome == unknown && !seen[o.value] }
	firstUnseen := time.Duration(math.MaxInt64)
	for _, o := range ops {
		if unseen(o) {
			firstUnseen = min(firstUnseen, o.began)
		}
	}
	var history []porcupine.Operation
	for _, o := range ops {
		if unseen(o) || (o.outcome == rejected && o.ended >= firstUnseen) {
			continue
		}
		if o.outcome == unknown {
			o.ended = math.MaxInt64
		}
		history = append(history, porcupine.Operation{Input: o, Call: int64(o.began), Return: int64(o.ended)})
	}
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return "" },
		Step: func(state, input, _ any) (bool, any) { return step(state.(string), input.(op)) },
	}, history, time.Minute)
}

func TestTheCheckerCatchesBrokenHistories(t *testing.T) {
	sequence := func(ops ...op) []op {
		ops = slices.Clone(ops)
		for i := range ops {
			ops[i].began, ops[i].ended = time.Duration(2*i), time.Duration(2*i+1)
		}
		return ops
	}
	a, b := op{verb: put, value: "a", outcome: done}, op{verb: put, value: "b", outcome: done}
	lostB, refusal := op{verb: put, value: "b", outcome: unknown}, op{verb: cas, old: "a", value: "c", outcome: rejected}
	read := func(value string) op { return op{verb: defaultRead, value: value, outcome: done} }
	swap := func(value string) op { return op{verb: cas, old: "a", value: value, outcome: done} }
	for name, c := range map[string]struct {
		ops  []op
		want porcupine.CheckResult
	}{
		"a stale read":                {sequence(a, b, read("a")), porcupine.Illegal},
		"a lost write":                {sequence(a, read("")), porcupine.Illegal},
		"a refused write applied":     {sequence(a, read("b")), porcupine.Illegal},
		"two winners of one CAS":      {sequence(a, swap("b"), swap("c")), porcupine.Illegal},
		"a rejection without cause":   {sequence(a, refusal), porcupine.Illegal},
		"a write that comes and goes": {sequence(a, lostB, read("b"), read("a")), porcupine.Illegal},
		"a late write":                {sequence(a, lostB, read("a"), read("b")), porcupine.Ok},
		"a rejection by a lost write": {sequence(a, lostB, refusal), porcupine.Ok},
	} {
		if got := check(c.ops); got != c.want {
			t.Errorf("%s is judged %s", name, got)
		}
	}
}
