package local

import (
	"strconv"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/model"
)

// BenchmarkPlan measures what a change costs the syncer on a node with 1,000 services.
func BenchmarkPlan(b *testing.B) {
	var config Config
	for i := range 1000 {
		config.Services = append(config.Services, model.ServiceDefinition{Name: strconv.Itoa(i), Check: &model.CheckDefinition{TTL: 1 << 40}})
	}
	state, err := New(Options{Dir: datadir.Memory(), Logger: hclog.NewNullLogger()}, config)
	if err != nil {
		b.Fatal(err)
	}
	y := newSyncer(state)
	writes, _ := y.plan(Tokens{})
	for _, w := range writes {
		y.wrote(w)
	}
	b.ReportAllocs()
	for b.Loop() {
		if writes, _ := y.plan(Tokens{}); len(writes) > 0 {
			b.Fatal("not in sync")
		}
	}
}
