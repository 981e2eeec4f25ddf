package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// The calls behind `agent migrate`.
var (
	// MigrationStatus returns the migration under way, and what Consul's settings must agree with.
	MigrationStatus = rpc.NewRead[rpc.None, model.MigrationStatus]("Migration.Status", capability.V2)
	// MigrationCopies lists the ACL objects and queries that came from Consul.
	MigrationCopies = rpc.NewRead[rpc.None, []model.CopyVersion]("Migration.Copies", capability.V2)
	// MigrationCatalog returns one version of the whole catalog.
	MigrationCatalog = rpc.NewRead[rpc.None, []*model.WholeNode]("Migration.Catalog", capability.V2)
	// MigrationStep applies a step, and returns the migration after it.
	MigrationStep = rpc.NewWrite[model.MigrationStep, *model.Migration]("Migration.Step", capability.V2)
	// MigrationLift makes every later index higher than the one given, and changes nothing else.
	MigrationLift = rpc.NewWrite[uint64, rpc.None]("Migration.Lift", capability.V2)
)
