// Command bench measures Muster beside Consul and etcd, and shows how its cost grows.
// docs/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"example.com/muster/bench/internal/bare"
	"example.com/muster/bench/internal/cluster"
)

// bench is one run of the command.
type bench struct {
	only, products, agent, dir, profile string
	rounds, conns, watchers, clients    int
	tokens, names                       int
	instances, keys, members            []int
	// size and times are for overload and changes.
	size                    struct{ keys, instances int }
	times                   int
	duration, idle, timeout time.Duration

	// out takes the tables, and log the progress.
	out, log io.Writer
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out, log io.Writer) error {
	name := "compare"
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		name, args = args[0], args[1:]
	}
	if name == "bare" && len(args) == 1 {
		return bare.Serve(args[0])
	}
	b := &bench{out: out, log: log}
	fs := flag.NewFlagSet("bench "+name, flag.ContinueOnError)
	fs.SetOutput(log)
	fs.Usage = func() {
		b.progress("Usage: go run ./bench [compare|scale|overload|changes|gossip|stampede|steady] [flags]\nFlags of %s:", name)
		fs.PrintDefaults()
	}
	fs.StringVar(&b.dir, "dir", "bin", "keep the agents' data under this `directory`, which must be on a real disk")
	var mode func(context.Context) error
	switch name {
	case "compare":
		mode = b.compare
		b.agentFlags(fs, 3*time.Second)
		fs.StringVar(&b.only, "only", "", "measure only these `rows`: "+strings.Join(rowNames(), ","))
		fs.StringVar(&b.products, "products", "muster,tuned,etcd,bare", "the `products` to run; consul is Consul at its defaults")
		countFlag(fs, &b.rounds, "rounds", 3, 1000, "fresh clusters of each product")
		countFlag(fs, &b.watchers, "watchers", 5000, 9000, "blocked watchers")
		countFlag(fs, &b.clients, "clients", 100, cluster.MaxClients, "clients started together")
		countFlag(fs, &b.tokens, "tokens", 10_000, 100_000, "tokens in use")
		countFlag(fs, &b.names, "names", 1000, 50_000, "DNS names whose health changes")
		fs.DurationVar(&b.idle, "idle", 5*time.Second, "how long a new cluster rests before its memory is read")
	case "scale":
		mode = b.scale
		b.agentFlags(fs, 3*time.Second)
		sizesFlag(fs, &b.instances, "instances", 1_000_000, 10_000, 100_000)
		sizesFlag(fs, &b.keys, "keys", 5_000_000, 100_000, 1_000_000)
	case "overload":
		mode = b.overload
		b.crowdFlags(fs, floodNames(), time.Minute)
		countFlag(fs, &b.times, "times", 1, 10, "times that each flood is multiplied")
		fs.DurationVar(&b.duration, "duration", 5*time.Second, "the least time for which memory and small reads are measured")
	case "changes":
		mode = b.changes
		b.crowdFlags(fs, churnNames(), 3*time.Minute)
		countFlag(fs, &b.watchers, "watchers", 1000, 9000, "watchers with one token; a tenth as many have their own")
		fs.DurationVar(&b.idle, "idle", 2*time.Second, "how long the cost of doing nothing, which is taken off, is measured")
	case "gossip":
		mode = b.gossip
		sizesFlag(fs, &b.members, "members", 5000, 100, 300)
		fs.StringVar(&b.products, "products", "muster,serf", "the `products` to run")
		fs.DurationVar(&b.timeout, "timeout", 30*time.Minute, "give up on a fleet that has not converged in this much virtual time")
	case "stampede":
		mode = b.stampede
		countFlag(fs, &b.clients, "clients", 10_000, 50_000, "simulated clients")
	case "steady":
		mode = b.steady
		b.agentFlags(fs, 5*time.Minute)
	default:
		return fmt.Errorf("there is no mode %q; choose compare, scale, overload, changes, gossip, stampede or steady", name)
	}
	if err := fs.Parse(args); err != nil {
		return err
	}
	switch {
	case fs.NArg() > 0:
		return fmt.Errorf("unexpected %q; the mode comes before the flags", fs.Arg(0))
	case fs.Lookup("duration") != nil && b.duration <= 0:
		return errors.New("-duration must be above zero")
	case runtime.GOOS != "linux":
		return errors.New("the benchmark runs only on Linux: it needs /proc and all of 127.0.0.0/8")
	}
	cleanUp, err := b.makeDir()
	if err != nil {
		return err
	}
	defer cleanUp()
	return mode(ctx)
}

// agentFlags are for the modes that put real agents under load.
func (b *bench) agentFlags(fs *flag.FlagSet, duration time.Duration) {
	b.programFlags(fs)
	fs.DurationVar(&b.duration, "duration", duration, "how long each load lasts")
	countFlag(fs, &b.conns, "conns", 64, 5000, "connections that carry the load")
}

func (b *bench) programFlags(fs *flag.FlagSet) {
	fs.StringVar(&b.agent, "agent", "", "measure this `program` instead of a fresh build")
	fs.StringVar(&b.profile, "profile", "", "save CPU profiles of Muster's client and leader in this `directory`")
}

// crowdFlags are for the modes in which many callers ask for large results.
func (b *bench) crowdFlags(fs *flag.FlagSet, loads []string, timeout time.Duration) {
	b.programFlags(fs)
	fs.StringVar(&b.only, "only", "", "apply only these `loads`: "+strings.Join(loads, ","))
	fs.StringVar(&b.products, "products", "muster,consul", "the `products` to run")
	fs.DurationVar(&b.timeout, "timeout", timeout, "give up on a load after this time")
	countFlag(fs, &b.size.keys, "keys", 100_000, 5_000_000, "keys in the large prefix")
	countFlag(fs, &b.size.instances, "instances", 5000, 60_000, "instances of the large service")
}

func (b *bench) progress(format string, args ...any) { fmt.Fprintf(b.log, format+"\n", args...) }
