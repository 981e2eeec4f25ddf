package agentcmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/muster/agent"
	"example.com/muster/agent/config"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/cmd/agent/cli/internal/diagcmd"
	"example.com/muster/internal/notify"
)

func demoCommand() command.Command {
	return command.Command{
		Name: "demo", Summary: "Watch three servers and a client form a cluster on this machine",
		Help: "They are real agents, on loopback, with their data in a temporary directory. Ctrl-C stops them and removes it.",
		Setup: func(fs *flag.FlagSet) command.Action {
			pause := fs.Duration("pause", time.Second, "the time between two agents' starts")
			secure := fs.Bool("secure", false, "close the cluster with one secret, and let the client in with a join token")
			return func(ctx context.Context, env *command.Env, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				dir, err := os.MkdirTemp("", "muster-demo-")
				if err != nil {
					return err
				}
				defer os.RemoveAll(dir)
				d := &demo{env: env, dir: dir, began: time.Now(), taken: map[int]bool{}}
				if *secure {
					if err := d.close(); err != nil {
						return err
					}
				}
				return d.run(ctx, *pause)
			}
		},
	}
}

type demoNode struct {
	name                   string
	server                 bool
	gossip, rpc, http, dns int
}

type demo struct {
	env   *command.Env
	dir   string
	began time.Time
	taken map[int]bool
	// pin and token are set if the cluster is closed.
	pin, token string
	// printing keeps the agents' lines whole.
	printing sync.Mutex
}

// freePort returns the first port from the usual one up that is free for TCP and UDP.
func (d *demo) freePort(usual int) int {
	for port := usual; port < usual+1000; port++ {
		addr := "127.0.0.1:" + strconv.Itoa(port)
		tcp, err := net.Listen("tcp", addr)
		if err != nil {
			continue
		}
		udp, err := net.ListenPacket("udp", addr)
		if _ = tcp.Close(); err != nil {
			continue
		}
		if _ = udp.Close(); !d.taken[port] {
			d.taken[port] = true
			return port
		}
	}
	return usual
}

func (d *demo) run(ctx context.Context, pause time.Duration) (err error) {
	nodes := []demoNode{{name: "client-1"}, {name: "server-1", server: true}, {name: "server-2", server: true}, {name: "server-3", server: true}}
	var seeds []string
	for i := range nodes {
		n := &nodes[i]
		n.gossip, n.rpc, n.http, n.dns = d.freePort(8301), d.freePort(8400), d.freePort(8500), d.freePort(8600)
		if n.server {
			seeds = append(seeds, fmt.Sprintf(`"127.0.0.1:%d"`, n.gossip))
		}
	}
	fmt.Fprintf(d.env.Stdout, "Starting a client, and then three servers, each with retry_join = [%s]\n\n", strings.Join(seeds, ", "))
	watchCtx, stopWatching := context.WithCancel(ctx)
	var agents []*agent.Agent
	var wg sync.WaitGroup
	defer func() {
		stopWatching()
		wg.Wait()
		for _, a := range agents {
			err = errors.Join(err, a.Close())
		}
	}()
	for i, n := range nodes {
		if i > 0 && !notify.Sleep(ctx, pause, nil) {
			return nil
		}
		a, err := d.start(ctx, n, seeds)
		if err != nil {
			return fmt.Errorf("starting %s: %w", n.name, err)
		}
		agents = append(agents, a)
		wg.Go(func() { d.narrate(watchCtx, n.name, a) })
	}
	if err := d.invite(ctx, nodes[1], pause); err != nil && ctx.Err() == nil {
		return err
	}
	if err := d.seed(ctx, nodes[0]); err != nil && ctx.Err() == nil {
		return err
	}
	if notify.Sleep(ctx, pause/2, nil) {
		d.suggest(nodes)
	}
	<-ctx.Done()
	return nil
}

func (d *demo) start(ctx context.Context, n demoNode, seeds []string) (*agent.Agent, error) {
	hcl := fmt.Sprintf(`node_name = %q, data_dir = %q, bind_addr = "127.0.0.1", retry_join = [%s], ui = true
		ports { serf_lan = %d, server = %d, http = %d, dns = %d, serf_wan = -1 }`,
		n.name, filepath.Join(d.dir, n.name), strings.Join(seeds, ", "), n.gossip, n.rpc, n.http, n.dns)
	if n.server {
		hcl += "\nserver = true, bootstrap_expect = 3"
	} else {
		hcl += fmt.Sprintf("\n"+`service { name = "web", port = %d, check { tcp = "127.0.0.1:%[1]d", interval = "2s" } }`, n.http)
	}
	hcl += d.security(n)
	// The demo is the same whatever this shell has set for a real agent.
	quiet := &command.Env{Providers: d.env.Providers, Stderr: d.env.Stderr, Getenv: func(string) string { return "" }}
	return startAgent(ctx, quiet, config.Flags{HCL: []string{hcl}})
}

// narrate prints a line whenever the agent's story changes.
func (d *demo) narrate(ctx context.Context, name string, a *agent.Agent) {
	for last := ""; ; {
		status, changed := a.JoinStatus()
		line, why := fmt.Sprintf("%-16s", status.State), retryjoin.Diagnose(status)
		switch {
		case why.Reason != "":
			line += fmt.Sprintf("%s: %s", why.Reason, why.Detail)
		case status.Leader != "":
			line += fmt.Sprintf("%d servers, and %s leads", status.ServersAlive, status.Leader)
		}
		if line = strings.TrimSpace(line); line != last {
			last = line
			d.say(name, line)
		}
		select {
		case <-changed:
		case <-time.After(100 * time.Millisecond):
		case <-a.Done():
			d.say(name, "left")
			_ = a.Close()
			return
		case <-ctx.Done():
			return
		}
	}
}

func (d *demo) say(name, line string) {
	d.printing.Lock()
	defer d.printing.Unlock()
	fmt.Fprintf(d.env.Stdout, "%6.2fs  %-9s %s\n", time.Since(d.began).Seconds(), name, line)
}

func (d *demo) seed(ctx context.Context, client demoNode) error {
	api, err := apiclient.New(apiclient.Options{Addr: fmt.Sprintf("127.0.0.1:%d", client.http), Token: d.token})
	if err != nil {
		return err
	}
	if err := diagcmd.WaitReady(ctx, api, time.Minute); err != nil {
		return err
	}
	return api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/kv/greeting", Body: strings.NewReader("hello")})
}

func (d *demo) suggest(nodes []demoNode) {
	program, client := os.Args[0], nodes[0]
	if strings.Contains(program, "go-build") {
		program = "go run ./cmd/agent"
	}
	at := ""
	if client.http != 8500 {
		at = fmt.Sprintf(" -http-addr=127.0.0.1:%d", client.http)
	}
	d.printing.Lock()
	defer d.printing.Unlock()
	fmt.Fprintf(d.env.Stdout, `
The cluster is up. Open http://127.0.0.1:%[3]d/ui/ or, in another terminal, try:

%[6]s  %[1]s info%[2]s
  %[1]s members%[2]s
  %[1]s kv get%[2]s greeting
  %[1]s leave -http-addr=127.0.0.1:%[5]d
  dig @127.0.0.1 -p %[4]d web.service.consul SRV

Ctrl-C stops it.

`, program, at, client.http, client.dns, nodes[1].http, d.signIn(program))
}
