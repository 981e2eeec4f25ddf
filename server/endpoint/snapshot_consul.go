package endpoint

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/authmethod"
	"example.com/muster/server/internal/querytemplate"
	"example.com/muster/server/state"
)

// ConsulChecks returns the checks that Consul's objects must pass.
func ConsulChecks() consuldata.Checks {
	return consuldata.Checks{Query: checkQuery, Method: authmethod.Validate, Rule: authmethod.ValidateRule}
}

func checkQuery(q *model.PreparedQuery) error {
	err := validateQuery(q)
	if err == nil && q.IsTemplate() {
		_, err = querytemplate.Render(q, q.Name)
	}
	return err
}

// InspectSnapshot reads a snapshot's state through. It returns the tables of one of Muster's, or the report on one of Consul's.
func InspectSnapshot(r io.Reader) ([]state.TableInfo, *consuldata.Report, error) {
	in := bufio.NewReader(r)
	if !consuldata.IsSnapshot(in) {
		tables, err := state.Inspect(in)
		return tables, nil, err
	}
	found, err := consuldata.ReadSnapshot(in, ConsulChecks(), func(*model.KVEntry) {})
	if err != nil {
		return nil, nil, err
	}
	return nil, &found.Report, nil
}

// converted returns the state that an upload holds, and its checksum. If that is Consul's, Muster's form is written behind it.
func (s snapshots) converted(ctx context.Context, c *dispatch.Context, t *transfer, sum [sha256.Size]byte) (*io.SectionReader, [sha256.Size]byte, error) {
	size := t.size
	in := bufio.NewReaderSize(io.NewSectionReader(t.file, 0, size), 64<<10)
	switch {
	case !consuldata.IsSnapshot(in):
		return io.NewSectionReader(t.file, 0, size), sum, nil
	case t.checksum() != sum:
		return nil, sum, errors.New("the snapshot changed on its way to the leader")
	case state.Migration(c.View) != nil:
		return nil, sum, errors.New("a migration from Consul is under way, and the snapshot would give its keys two owners; end it with 'agent migrate abort' first")
	}
	importer := state.NewImporter()
	found, err := consuldata.ReadSnapshot(in, ConsulChecks(), importer.AddKey)
	switch {
	case err != nil:
		return nil, sum, err
	case found.HasACLs && c.Authz == acl.Authorizer(acl.Fixed(true)):
		return nil, sum, errors.New("the snapshot is of a Consul cluster with ACLs, and here they are off, so anyone could read its keys; set acl.enabled, with the default_policy that Consul had")
	case found.ScopedTo != "" && found.ScopedTo != s.Datacenter:
		return nil, sum, fmt.Errorf("the snapshot's ACLs depend on the datacenter being named %.64q, and this one is %q; give the new cluster the old name", found.ScopedTo, s.Datacenter)
	case ctx.Err() != nil:
		return nil, sum, context.Cause(ctx)
	}
	view, err := importer.Finish(&found.Imported, c.View, s.Datacenter, time.Now())
	if err != nil {
		return nil, sum, err
	}
	t.sum.Reset()
	err = view.Dump(t)
	return io.NewSectionReader(t.file, size, t.size-size), t.checksum(), err
}
