package diagcmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/version"
)

const (
	// debugPatience outlasts the time for which an agent holds a request while there is no leader.
	debugPatience = 30 * time.Second
	debugMaxPart  = 64 << 20
	debugMaxCPU   = 30 * time.Second
)

func debugTargets() []string {
	return []string{"agent", "members", "join", "doctor", "raft", "metrics", "logs", "pprof"}
}

func debugCommand() command.Command {
	return command.Command{
		Name: "debug", Summary: "Record a support bundle from an agent, with secrets left out",
		Help: "It needs no leader. A part that fails is noted in index.json, and the rest goes on.\n" +
			"Ctrl-C ends the recording early and keeps what there is. Profiles need enable_debug.\n\n" +
			"  agent debug -duration=30s -interval=10s -output=incident",
		Setup: func(fs *flag.FlagSet) command.Action {
			r := &debugRun{}
			fs.DurationVar(&r.duration, "duration", 2*time.Minute, "how long to record")
			fs.DurationVar(&r.interval, "interval", 30*time.Second, "time between samples of the metrics")
			output := fs.String("output", "", "`path` of the bundle, which gets .tar.gz added (default muster-debug-TIME)")
			archive := fs.Bool("archive", true, "write a tar.gz; false writes a directory")
			fs.Func("capture", "a `part` to record; may be repeated: "+strings.Join(debugTargets(), ", ")+" (default all)", r.choose)
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				if r.duration <= 0 || r.interval < 100*time.Millisecond {
					return command.UsageError("-duration must be above zero, and -interval at least 100ms")
				}
				token, err := command.ChooseToken(env, fs.Lookup("token").Value.String(), fs.Lookup("token-file").Value.String())
				if err != nil {
					return err
				}
				r.api, r.began = api, time.Now().UTC()
				return r.run(ctx, env, cmp.Or(*output, "muster-debug-"+r.began.Format("2006-01-02T15-04-05Z")), *archive, token)
			})
		},
	}
}

// debugRun is one recording.
type debugRun struct {
	api                *apiclient.Client
	bundle             *debugBundle
	targets            []string
	began              time.Time
	duration, interval time.Duration
}

// debugIndex is the bundle's index.json.
type debugIndex struct {
	Version            int
	CLIVersion         string
	Began              time.Time
	Duration, Interval string
	Targets            []string
	Interrupted        bool
	// Problems says, by file name, why a part is missing or cut short.
	Problems map[string]string
}

func (r *debugRun) choose(list string) error {
	for name := range strings.SplitSeq(list, ",") {
		// Consul's names. What there is to say about the host is in agent.json.
		name = cmp.Or(map[string]string{"cluster": "members", "host": "agent"}[name], name)
		if !slices.Contains(debugTargets(), name) {
			return fmt.Errorf("use one of %s", strings.Join(debugTargets(), ", "))
		}
		if !slices.Contains(r.targets, name) {
			r.targets = append(r.targets, name)
		}
	}
	return nil
}

func (r *debugRun) run(ctx context.Context, env *command.Env, output string, archive bool, token string) (err error) {
	if r.targets == nil {
		r.targets = debugTargets()
	}
	if _, err := r.fetch(ctx, "/v1/agent/ready", debugPatience); err != nil {
		if _, answered := errors.AsType[*apiclient.StatusError](err); !answered {
			return err
		}
	}
	if r.bundle, err = newDebugBundle(output, archive, token); err != nil {
		return err
	}
	fmt.Fprintf(env.Stdout, "Recording %s for %s. Ctrl-C ends it early.\n", strings.Join(r.targets, ", "), r.duration)
	r.record(ctx)

	b := r.bundle
	parts := b.parts
	var index strings.Builder
	err = command.PrintJSON(&index, debugIndex{1, version.Muster, r.began, r.duration.String(), r.interval.String(), r.targets, ctx.Err() != nil, b.problems})
	b.add("index.json", []byte(index.String()), nil)
	if err := errors.Join(err, b.close()); err != nil {
		return fmt.Errorf("writing %s: %w", b.path, err)
	}
	b.printProblems(env.Stderr)
	if parts == 0 {
		return fmt.Errorf("nothing could be recorded, so %s holds only the reasons; with ACLs on, give a token that has agent:read", b.path)
	}
	fmt.Fprintf(env.Stdout, "Saved %s. It holds names, addresses and log lines: look through it before you share it.\n", b.path)
	return nil
}

// record runs every part side by side, so that one that waits for a leader delays no other.
func (r *debugRun) record(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	get := func(target, file, path string, extra time.Duration) {
		if slices.Contains(r.targets, target) {
			wg.Go(func() {
				data, err := r.fetch(ctx, path, debugPatience+extra)
				r.bundle.add(file, data, err)
			})
		}
	}
	if slices.Contains(r.targets, "logs") {
		wg.Go(func() { r.recordLog(ctx) })
	}
	get("agent", "agent.json", "/v1/agent/self?pretty", 0)
	get("members", "members.json", "/v1/agent/members?pretty", 0)
	get("members", "members-wan.json", "/v1/agent/members?pretty&wan=1", 0)
	get("join", "join.json", "/v1/agent/retry-join?pretty", 0)
	get("doctor", "doctor.json", "/v1/agent/doctor?pretty", 0)
	get("raft", "raft.json", "/v1/operator/raft/configuration?pretty&stale", 0)
	if slices.Contains(r.targets, "join") {
		wg.Go(func() {
			// 400 means that the agent is not in a WAN pool, which is no failure.
			if data, err := r.fetch(ctx, "/v1/agent/retry-join?pretty&wan=1", debugPatience); !apiclient.IsStatus(err, http.StatusBadRequest) {
				r.bundle.add("join-wan.json", data, err)
			}
		})
	}
	cpu := max(min(r.duration, debugMaxCPU), time.Second)
	get("pprof", "pprof/cpu.prof", "/debug/pprof/profile?seconds="+strconv.Itoa(int(cpu.Seconds())), cpu)
	get("pprof", "pprof/heap.prof", "/debug/pprof/heap", 0)
	get("pprof", "pprof/goroutines.txt", "/debug/pprof/goroutine?debug=1", 0)

	if !slices.ContainsFunc(r.targets, func(t string) bool { return t == "metrics" || t == "logs" || t == "pprof" }) {
		return
	}
	for n, at := 0, time.Duration(0); ; n, at = n+1, min(at+r.interval, r.duration) {
		if !notify.Sleep(ctx, time.Until(r.began.Add(at)), nil) {
			return
		}
		name := fmt.Sprintf("metrics/%04d-%s", n, time.Now().UTC().Format("15-04-05Z"))
		get("metrics", name+".json", "/v1/agent/metrics", 0)
		get("metrics", name+".prom", "/v1/agent/metrics?format=prometheus", 0)
		if at == r.duration {
			break
		}
	}
	get("join", "join-end.json", "/v1/agent/retry-join?pretty", 0)
	get("pprof", "pprof/heap-end.prof", "/debug/pprof/heap", 0)
}

func (r *debugRun) recordLog(ctx context.Context) {
	data, err := r.fetch(ctx, "/v1/agent/monitor?loglevel=debug", r.duration)
	switch {
	case err == nil:
		err = errors.New("the agent ended the log early: it stopped, or the token is no longer valid")
	case data != nil && (errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil):
		err = nil
	}
	r.bundle.add("agent.log", data, err)
}

// fetch returns nil if there was no reply, and what it read so far if the reply broke off.
func (r *debugRun) fetch(ctx context.Context, target string, limit time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	u, err := url.Parse(target)
	if err != nil {
		return nil, err
	}
	resp, err := r.api.Do(ctx, apiclient.Request{Method: http.MethodGet, Path: u.Path, Query: u.Query()})
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, debugMaxPart))
	if len(data) == debugMaxPart {
		err = fmt.Errorf("cut off at %d MiB", debugMaxPart>>20)
	}
	return data, err
}
