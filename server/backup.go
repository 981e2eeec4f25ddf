package server

import (
	"context"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/keeper"
	"example.com/muster/server/internal/replica"
)

// BackupSettings say where and how often backups are saved.
type BackupSettings = keeper.Settings

// newWitness returns nil if there is no backup target.
func (s *Server) newWitness() replica.Witness {
	o := s.opts
	if o.Backup == nil {
		return nil
	}
	s.keeper = keeper.New(keeper.Options{
		Settings: *o.Backup, State: s.state, Name: o.LAN.Self.Name, Datacenter: s.datacenter, TempDir: o.Dir.Join("transfers"), Logger: s.log.Named("backup"),
	})
	return s.keeper
}

// registerBackups returns the leader's loop.
func (s *Server) registerBackups() duty {
	dispatch.Live(s.calls, calls.BackupStatus, dispatch.Always[rpc.None](acl.Read(acl.Operator, "")), func(context.Context, *dispatch.Context, rpc.None) (model.BackupStatus, error) {
		return s.BackupStatus(), nil
	})
	if s.keeper == nil {
		return func(context.Context) error { return nil }
	}
	s.keeper.Attach(s.replica)
	s.wg.Go(func() { s.keeper.Run(s.ctx) })
	return s.keeper.Lead
}

// BackupStatus describes the backups as this server knows them. It needs no leader.
func (s *Server) BackupStatus() model.BackupStatus {
	if s.keeper == nil {
		return model.BackupStatus{State: model.BackupOff}
	}
	return s.keeper.Status(s.monitor.Troubles())
}
