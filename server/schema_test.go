package server

import (
	"encoding"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/server/state"
)

var update = flag.Bool("update", false, "rewrite the schema of the level that has not been released")

// released is the highest level that users run. Its schema, and those below, never change again.
const released = capability.V1

// schema holds a line for each thing that is stored or sent, under the level that brought it.
type schema struct {
	*testing.T
	lines map[capability.Level][]string
}

func (s schema) add(path string, t reflect.Type, since capability.Level, within []reflect.Type) {
	leaf := func(kind string) { s.lines[since] = append(s.lines[since], path+" "+kind) }
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		s.add(path, t.Elem(), since, within)
	case slices.Contains(within, t):
		leaf("itself")
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.BinaryMarshaler]()):
		leaf(t.String())
	case kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map:
		s.add(path+"[]", t.Elem(), since, within)
	case kind == reflect.Struct:
		// A line for each struct would say nothing that its fields do not.
		if t.NumField() == 0 {
			leaf("empty")
		}
		for f := range t.Fields() {
			name, options, _ := strings.Cut(f.Tag.Get("codec"), ",")
			if name == "-" || (!f.IsExported() && !f.Anonymous) {
				continue
			}
			if name == "" && !f.Anonymous {
				name = f.Name
			}
			level := capability.OfField(f)
			if level > capability.Current || (level > capability.V1 && options != "omitempty") {
				s.Errorf(`%s.%s needs a level that exists, and codec:",omitempty"`, t, f.Name)
			}
			s.add(strings.TrimSuffix(path+"."+name, "."), f.Type, max(since, level), append(within, t))
		}
	default:
		leaf(kind.String())
	}
}

func TestWhatIsStoredAndSentKeepsItsNameAndSaysItsLevel(t *testing.T) {
	loopback := netip.MustParseAddrPort("127.0.0.1:0")
	server, err := Start(Options{
		Dir: datadir.Memory(), RPC: loopback, Logger: hclog.NewNullLogger(),
		LAN: gossip.Options{Self: gossip.Member{Name: "s", Datacenter: "dc1", Addr: loopback}, Bind: loopback, Logger: hclog.NewNullLogger()},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()

	s := schema{t, map[capability.Level][]string{}}
	commands, tables := state.Schema()
	for _, c := range commands {
		s.add(fmt.Sprintf("command %02d", c.Code), c.Argument, c.Since, nil)
	}
	for _, table := range tables {
		s.add("table "+table.Name, table.Row, table.Since, nil)
	}
	for _, m := range server.Methods() {
		s.add("request "+m.Name, m.Request, m.Since, nil)
		s.add("reply "+m.Name, m.Response, m.Since, nil)
	}
	for level := capability.V1; level <= capability.Current; level++ {
		file, got := fmt.Sprintf("testdata/level%d.txt", level), slices.Sorted(slices.Values(s.lines[level]))
		if *update && level > released {
			if err := os.WriteFile(file, []byte(strings.Join(got, "\n")+"\n"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(strings.Split(strings.TrimSpace(strings.ReplaceAll(string(want), "\r", "")), "\n"), got); diff != "" {
			t.Errorf("%s differs (-file +code). Nothing released may change. Declare what is new with level %d, "+
				"tag each new field `since:\"%[2]d\" codec:\",omitempty\"`, and run this test with -update:\n%s", file, released+1, diff)
		}
	}
}
