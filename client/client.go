// Package client is the agent that holds no data: it gossips in the LAN pool and sends calls to the servers.
//
// It is not meant for outside programs.
package client

import (
	"context"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/standing"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
)

// Options configure a Client.
type Options struct {
	LAN gossip.Options
	TLS *tlsconf.Configurator
	// Hold is how long a call waits for a leader.
	Hold        time.Duration
	MaxResponse uint32
}

// Client is a running client.
type Client struct {
	opts    Options
	lan     *gossip.Pool
	conns   *transport.Pool
	monitor *reach.Monitor
	chooser *chooser
	flights *flights
	changed notify.Signal

	stop context.CancelFunc
	wg   sync.WaitGroup
}

// Start opens the gossip port. The client knows no server until its pool is joined to one.
func Start(opts Options) (*Client, error) {
	lan, err := gossip.Start(opts.LAN)
	if err != nil {
		return nil, err
	}
	c := &Client{opts: opts, lan: lan, chooser: newChooser()}
	c.conns = transport.NewPool(&transport.Dialer{
		Bind: opts.LAN.Bind.Addr(), TLS: opts.TLS, MaxResponse: opts.MaxResponse,
		Self: func() transport.Identity {
			return transport.Identity{Datacenter: opts.LAN.Self.Datacenter, Cluster: lan.Cluster()}
		},
	})
	c.monitor = reach.New(lan, c.conns)
	c.flights = newFlights(c.chooser, c.monitor.Hurry)
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.wg.Go(func() { c.monitor.Run(ctx) })
	c.wg.Go(func() { c.follow(ctx) })
	c.wg.Go(func() { c.flights.run(ctx) })
	return c, nil
}

func (c *Client) follow(ctx context.Context) {
	for {
		servers, reports, silence := c.lan.ServersChanged(), c.monitor.Changed(), c.conns.Changed()
		c.chooser.update(c.liveServers(), c.monitor.Reports(), c.conns.Silent)
		c.flights.review()
		c.changed.Fire()
		select {
		case <-servers:
		case <-reports:
		case <-silence:
			// The others may know of a new leader.
			c.monitor.Hurry()
		case <-ctx.Done():
			return
		}
	}
}

func (c *Client) liveServers() []gossip.Member {
	var live []gossip.Member
	cluster := c.lan.Cluster()
	for _, s := range c.lan.Servers() {
		if s.Live() && (s.Cluster == "" || s.Cluster == cluster) {
			live = append(live, s)
		}
	}
	return live
}

// Standing reports the client's place in the cluster.
func (c *Client) Standing() standing.Standing {
	servers, reports := c.liveServers(), c.monitor.Reports()
	// Gossip takes many seconds more to give up on servers that have all vanished, and the search need not wait for it.
	vanished := len(servers) > 0 && !slices.ContainsFunc(servers, func(s gossip.Member) bool { return !absent(s, reports) || !c.lan.Unheard(s) })
	st := standing.Standing{
		Others: c.lan.Size() - 1, ServersAlive: len(servers), ClusterID: gossip.ClusterID(c.lan.Cluster()),
		Faults: append(c.lan.Faults(), c.monitor.Faults()...), Notices: c.lan.Notices(), Following: c.lan.Following(),
	}
	if vanished {
		st.Others, st.ServersAlive = max(st.Others-len(servers), 0), 0
		return st
	}
	for _, s := range c.lan.Servers() {
		if s.Status == gossip.Alive && !s.Live() {
			st.Others--
		} else if len(servers) == 0 && s.Live() && (s.Cluster == "" || gossip.ClusterID(s.Cluster) == st.ClusterID) {
			// This agent follows a recovered server a moment before gossip brings that server's new tags.
			st.ServersAlive, st.Waiting = st.ServersAlive+1, "gossip to confirm the server"
		}
	}
	names := map[string]string{}
	for _, s := range servers {
		st.Phase, st.ServersExpected, names[s.RaftID] = standing.Joined, max(st.ServersExpected, s.Expect), s.Name
		st.Servers = append(st.Servers, s.Name)
	}
	for _, r := range reports {
		// News of a first leader comes a moment before gossip brings the cluster ID.
		if name := names[r.Pong.Leader]; name != "" && st.ClusterID != "" {
			st.Leader = name
			return st
		}
	}
	for _, r := range reports {
		st.Faults = append(st.Faults, r.Pong.Faults...)
	}
	return st
}

func absent(s gossip.Member, reports []reach.Report) bool {
	return slices.ContainsFunc(reports, func(r reach.Report) bool { return r.Absent && reach.TargetOf(r.Server) == reach.TargetOf(s) })
}

// Changed is closed at the next change among the servers.
func (c *Client) Changed() <-chan struct{} { return c.changed.C() }

// LAN returns the gossip pool.
func (c *Client) LAN() *gossip.Pool { return c.lan }

// Conns returns the connections to the servers.
func (c *Client) Conns() *transport.Pool { return c.conns }

// Leave tells the cluster that this client is going on purpose.
func (c *Client) Leave(context.Context) error { return c.lan.Leave() }

// Close stops the client and frees its ports.
func (c *Client) Close() error {
	c.stop()
	c.conns.Close()
	c.wg.Wait()
	return c.lan.Close()
}
