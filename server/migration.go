package server

import (
	"io"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/model"
	"example.com/muster/server/endpoint"
)

func (s *Server) registerMigration() {
	acls := s.opts.ACL
	endpoint.RegisterMigration(s.calls, endpoint.MigrationOptions{
		Datacenter: s.datacenter, Store: s.state,
		ACL: model.ACLSettings{
			Enabled: acls.Enabled, DefaultAllow: acls.DefaultPolicy == "allow", KeyListPolicy: s.opts.Txn.KV.KeyListPolicy,
			Secondary: acls.PrimaryDatacenter != "" && acls.PrimaryDatacenter != s.datacenter,
		},
		Restore: func(meta *raft.SnapshotMeta, data io.Reader) error { return s.replica.Restore(s.ctx, meta, data) },
	})
}
