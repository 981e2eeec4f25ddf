package server

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/autoca"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/internal/replica"
	"example.com/muster/server/leader"
)

// duty is a loop that only the leader runs.
type duty func(ctx context.Context) error

// register builds the request pipeline with every handler, and returns the leader's loops.
func (s *Server) register() []duty {
	o := s.opts
	acls := aclsystem.New(o.ACL)
	d := dispatch.New(dispatch.Options{
		Datacenter: s.datacenter, Store: s.state, Cluster: cluster{s.replica, s}, Authorize: acls.Authorize,
		Hold: o.Limits.Hold, DefaultWait: o.Limits.DefaultWait, MaxWait: o.Limits.MaxWait,
	})
	s.calls = d
	sessions := leader.NewSessionTimers(s.state, s.replica, s.log)
	coordinates := leader.NewCoordinates(s.replica, s.log)
	catalog := endpoint.CatalogOptions{Datacenter: s.datacenter, Datacenters: s.datacenters}

	s.replica.Register(d)
	s.registerLeave()
	s.registerStatus()
	s.registerOperator()
	s.registerKeyring()
	s.registerTop()
	acls.Register(d, s.state)
	autoca.Register(d, o.AutoCA)
	reapAdmissions := s.registerAdmission(acls)
	endpoint.RegisterKV(d, o.Txn.KV)
	endpoint.RegisterTxn(d, o.Txn)
	endpoint.RegisterSessions(d, endpoint.SessionOptions{MinTTL: o.SessionTTLMin, Renew: sessions.Renew})
	endpoint.RegisterCatalog(d, catalog)
	endpoint.RegisterOverview(d, o.Txn.KV)
	acls.RegisterExplain(d)
	endpoint.RegisterQueries(d, endpoint.QueryOptions{CatalogOptions: catalog, Logger: s.log})
	endpoint.RegisterCoordinates(d, endpoint.CoordinateOptions{Queue: coordinates.Queue, WAN: s.wanCoordinates})
	endpoint.RegisterEvent(d, func(name string, payload []byte) error { return s.lan.Serf().UserEvent(name, payload, false) })
	s.registerMigration()
	dropTransfers := endpoint.RegisterSnapshots(d, endpoint.SnapshotOptions{
		Datacenter: s.datacenter,

		TempDir: o.Dir.Join("transfers"), Term: s.replica.Term, Stalled: s.replica.Stalled,
		Restore: func(meta *raft.SnapshotMeta, data io.Reader) error { return s.replica.Restore(s.ctx, meta, data) },
	})
	s.onClose(func() error {
		// A transfer may be waiting for a disk that has stalled.
		dropped := make(chan struct{})
		go func() {
			defer close(dropped)
			dropTransfers()
		}()
		notify.Sleep(context.Background(), disk.StallTime, dropped)
		return nil
	})

	return []duty{
		s.reconcile, sessions.Run, coordinates.Run, leader.NewTombstoneReaper(s.state, s.replica, s.log).Run,
		func(ctx context.Context) error { return acls.Lead(ctx, s.replica) },
		func(ctx context.Context) error { return acls.KeepMethods(ctx, s.replica) }, reapAdmissions,
		s.registerBackups(),
		func(ctx context.Context) error { return leader.ForgetWrites(ctx, s.state, s.replica) },
	}
}

// lead runs the duties for one term, starting any that fails again.
func (s *Server) lead(ctx context.Context, duties []duty) {
	s.log.Info("this server is now the leader")
	var wg sync.WaitGroup
	for _, run := range duties {
		wg.Go(func() {
			for err := run(ctx); err != nil && notify.Sleep(ctx, time.Second, nil); err = run(ctx) {
				s.log.Error("one of the leader's loops failed, and is starting again", "error", err)
			}
		})
	}
	<-ctx.Done()
	wg.Wait()
}

// reconcile makes the catalog follow gossip.
func (s *Server) reconcile(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wake := notify.NewBell()
	go func() {
		for ctx.Err() == nil {
			members, reports := s.lan.Changed(), s.monitor.Changed()
			wake.Ring()
			select {
			case <-members:
			case <-reports:
			case <-ctx.Done():
			}
		}
	}()
	r := leader.Reconciler{Store: s.state, Log: s.replica, Datacenter: s.datacenter, Members: s.catalogMembers, Wake: wake, Logger: s.log}
	return r.Run(ctx)
}

func (s *Server) catalogMembers() []leader.Member {
	statuses := map[gossip.Status]leader.MemberStatus{gossip.Alive: leader.MemberAlive, gossip.Failed: leader.MemberFailed, gossip.Left: leader.MemberLeft}
	members := s.lan.Members()
	out := make([]leader.Member, len(members))
	for i, m := range members {
		out[i] = leader.Member{Name: m.Name, ID: m.ID, Address: m.Addr.Addr().String(), Status: statuses[m.Status], Server: m.Server, RPCPort: int(m.RPCPort)}
		if m.Server {
			out[i].Unproved = s.unproved(m)
			out[i].ServiceMeta = map[string]string{"version": m.Build, "raft_version": "3"}
		}
	}
	return out
}

// cluster is the pipeline's view of raft and of the other servers.
type cluster struct {
	*replica.Replica
	server *Server
}

func (c cluster) ToDatacenter(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	return c.server.toDatacenter(ctx, req)
}
