package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/standing"
	"example.com/muster/server/dispatch"
)

func (s *Server) registerKeyring() {
	rule := dispatch.Needs(func(q calls.KeyringRequest) acl.Need {
		if q.Op == calls.KeyringList {
			return acl.Read(acl.Keyring, "")
		}
		return acl.Write(acl.Keyring, "")
	})
	dispatch.Local(s.calls, calls.Keyring, rule, s.keyring)
}

func (s *Server) keyring(ctx context.Context, c *dispatch.Context, q calls.KeyringRequest) ([]model.Keyring, error) {
	if !s.lan.Serf().EncryptionEnabled() {
		return nil, rpc.Errorf(rpc.Internal, "Keyring is empty (encryption not enabled); set encrypt on every agent first")
	}
	if q.Op == calls.KeyringInstall {
		if err := s.checkRotation(ctx, c.Options.Token); err != nil {
			return nil, err
		}
	}
	jobs := []func() ([]model.Keyring, error){func() ([]model.Keyring, error) { return s.poolKeyring(s.lan, q) }}
	if !q.LocalOnly && s.wan != nil {
		jobs = slices.Insert(jobs, 0, func() ([]model.Keyring, error) { return s.poolKeyring(s.wan, q) })
		remote := q
		remote.LocalOnly = true
		for _, dc := range s.datacenters()[1:] {
			jobs = append(jobs, func() ([]model.Keyring, error) {
				rings, _, err := calls.Keyring.Call(ctx, s, rpc.Options{Datacenter: dc, Token: c.Options.Token}, remote)
				if err != nil {
					// The code is dropped, or a client would take this server for the one that failed.
					return nil, errors.New(dc + ": " + err.Error())
				}
				return rings, nil
			})
		}
	}
	rings, errs := make([][]model.Keyring, len(jobs)), make([]error, len(jobs))
	var wg sync.WaitGroup
	for i, job := range jobs {
		wg.Go(func() { rings[i], errs[i] = job() })
	}
	wg.Wait()
	err := errors.Join(errs...)
	switch {
	case err == nil || !slices.Contains(errs, nil):
	case q.Op == calls.KeyringList && !q.LocalOnly:
		err = fmt.Errorf("%w; -local-only lists this datacenter alone", err)
	case q.Op != calls.KeyringList:
		err = fmt.Errorf("%w; the change was made in the other pools, so repeat it until it succeeds before the next step", err)
	}
	return slices.Concat(rings...), err
}

func (s *Server) poolKeyring(pool *gossip.Pool, q calls.KeyringRequest) ([]model.Keyring, error) {
	ring, err := pool.Keyring(q)
	ring.WAN, ring.Datacenter = pool == s.wan, s.datacenter
	if where := s.datacenter + " (LAN)"; err != nil {
		if ring.WAN {
			where = "WAN"
		}
		return nil, fmt.Errorf("%s: %w", where, err)
	}
	return []model.Keyring{ring}, nil
}

func (s *Server) serverKeys(context.Context, rpc.Origin, rpc.None) (rings calls.Keyrings, _ error) {
	// Without both settings, anybody can pass for a server.
	if s.opts.OwnKeys == nil || !s.opts.TLS.RequireServerCert() {
		return rings, rpc.Errorf(rpc.Denied, "Permission denied: a server shares its gossip keys only with a cluster secret, verify_incoming and verify_server_hostname")
	}
	rings = s.opts.OwnKeys()
	rings.LAN.Settled = s.SettledOnLAN()
	rings.WAN.Settled = s.wan != nil && s.SettledOnWAN()
	rings.WAN.Primary = rings.LAN.Settled && s.datacenter == s.opts.ACL.PrimaryDatacenter
	return rings, nil
}

// SettledOnLAN reports that this server gossips with a working cluster, whose keys are then the right ones.
func (s *Server) SettledOnLAN() bool {
	st := s.clusterStanding()
	voters, _ := s.Voters()
	return st.Leader != "" && st.ServersAlive > voters/2
}

// SettledOnWAN reports that it gossips with another datacenter.
func (s *Server) SettledOnWAN() bool { return s.WANStanding().Phase == standing.Joined }
