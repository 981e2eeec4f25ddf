package formation

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the traces in testdata")

// TestScripts runs testdata/*.txt. Indented lines are the expected trace of the command above them.
//
//	start EXPECT ID…    new servers
//	view ID: ID…        what a server sees, with present tags
//	tick ID N
//	deliver FROM TO     what is in flight in that direction
//	drop FROM TO
//	run [ID…]           deliver until quiet, among these servers only
//	crash ID, restart ID, force-leave AT ID, adopt ID CLUSTER, status
//	witness [NAME]      of the servers that start from now on
//	answer ID           the witness answers that server's claim
//	bar ID, expire      the server hears that the witness is taken; the claim runs out
func TestScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("no scripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			raw, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := strings.ReplaceAll(string(raw), "\r\n", "\n")
			var got strings.Builder
			w := newWorld()
			w.trace = func(format string, args ...any) {
				fmt.Fprintf(&got, "    %s\n", strings.TrimSpace(fmt.Sprintf(format, args...)))
			}
			for line := range strings.Lines(want) {
				if strings.HasPrefix(line, " ") {
					continue
				}
				got.WriteString(line)
				if words := strings.Fields(strings.ReplaceAll(line, ":", "")); len(words) > 0 && words[0] != "#" {
					w.command(words[0], words[1:])
				}
			}
			if w.breach != nil {
				t.Fatal(w.breach)
			}
			if *update {
				if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(want, got.String()); diff != "" {
				t.Errorf("trace (-want +got):\n%s", diff)
			}
		})
	}
}

func (p packet) ends() (from, to string) {
	if p.answer != nil {
		return string(p.req.To), string(p.req.From)
	}
	return string(p.req.From), string(p.req.To)
}

func (w *world) command(verb string, args []string) {
	arg := func(i int) *node { return w.node(ServerID(args[i])) }
	switch verb {
	case "start":
		expect, _ := strconv.Atoi(args[0])
		for _, id := range args[1:] {
			w.add(Config{ID: ServerID(id), Expect: expect})
		}
	case "view":
		v := View{Discovered: true}
		for i := range args {
			v.Servers = append(v.Servers, arg(i).server())
		}
		w.setView(arg(0), v)
	case "tick":
		count, _ := strconv.Atoi(args[1])
		for range count {
			w.step(arg(0), (*Machine).Tick)
		}
	case "deliver", "drop", "run":
		matches := func(p packet) bool {
			from, to := p.ends()
			if verb == "run" {
				return len(args) == 0 || slices.Contains(args, from) && slices.Contains(args, to)
			}
			return from == args[0] && to == args[1]
		}
		for slices.ContainsFunc(w.network, matches) {
			if p := w.take(slices.IndexFunc(w.network, matches)); verb != "drop" {
				w.deliver(p)
			}
		}
	case "witness":
		w.witness.name = strings.Join(args, " ")
	case "answer":
		w.answerClaim(arg(0), false)
	case "bar":
		arg(0).view.Barred = true
		w.setView(arg(0), arg(0).view)
	case "expire":
		w.witness.plan = ""
	case "crash":
		arg(0).machine = nil
	case "restart":
		w.start(arg(0))
	case "force-leave":
		w.forceLeave(arg(0), ServerID(args[1]))
	case "adopt":
		w.step(arg(0), func(m *Machine) {
			if err := m.Adopt(args[1]); err != nil {
				w.trace("refused: %v", err)
			}
		})
	case "status":
		for _, n := range w.nodes {
			if n.machine != nil {
				w.trace("%s: %s", n.cfg.ID, describe(n.machine.Status()))
			}
		}
	default:
		w.fail("unknown command %q", verb)
	}
}

func describe(s Status) string {
	text := strings.TrimSpace(string(s.Phase) + " " + s.ClusterID)
	for _, w := range s.WaitingFor {
		text += fmt.Sprintf("; %s %s", w.Name, w.Reason)
	}
	for _, o := range s.Mismatch {
		text += fmt.Sprintf("; %s expects %d", o.Name, o.Expect)
	}
	return text
}
