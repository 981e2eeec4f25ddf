package migratecmd

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
	"example.com/muster/server/endpoint"
)

// steadyTries is how often the ACLs are read in the hope that they do not change meanwhile.
const steadyTries = 3

// objectFollower copies ACLs and prepared queries.
type objectFollower struct {
	*mover
	// Consul's lists leave out rules and secrets, so each object is read by itself, and again when its index changes.
	policies map[listed]*consuldata.Policy
	tokens   map[listed]*consuldata.Token
	methods  map[listed]*consuldata.AuthMethod
}

// listed is what a list says of an object.
type listed struct {
	ID, AccessorID, Name string
	model.RaftIndex
}

func (l listed) id() string { return cmp.Or(l.AccessorID, l.ID, l.Name) }

func readEach[T any](ctx context.Context, s side, listPath, path string, known *map[listed]*T) (all []*T, index uint64, err error) {
	list, index, err := get[[]listed](ctx, s, listPath)
	if err != nil {
		return nil, 0, err
	}
	next := make(map[listed]*T, len(list))
	for _, item := range list {
		whole := (*known)[item]
		if whole == nil {
			whole, _, err = get[*T](ctx, s, path+item.id())
			if err != nil {
				// It may have been deleted just now. If so, the list no longer has it.
				again, _, listErr := get[[]listed](ctx, s, listPath)
				if listErr != nil || slices.ContainsFunc(again, func(l listed) bool { return l.id() == item.id() }) {
					return nil, 0, err
				}
			}
		}
		if whole != nil {
			next[item], all = whole, append(all, whole)
		}
	}
	*known = next
	return all, index, nil
}

// read takes each kind before those that it links to, so that no link is seen without its target. It tries for one
// consistent version, since a token from before a change with a policy from after it could allow more than either did.
func (f *objectFollower) read(ctx context.Context) (o consuldata.Objects, err error) {
	if o.Queries, _, err = get[[]*consuldata.Query](ctx, f.consul, "/v1/query"); err != nil {
		return o, err
	}
	var last [5]uint64
	for range steadyTries + 1 {
		var indexes [5]uint64
		o.Tokens, indexes[0], err = readEach(ctx, f.consul, "/v1/acl/tokens", "/v1/acl/token/", &f.tokens)
		if apiclient.IsStatus(err, http.StatusUnauthorized) {
			return o, nil
		}
		if err == nil {
			o.Methods, indexes[3], err = readEach(ctx, f.consul, "/v1/acl/auth-methods", "/v1/acl/auth-method/", &f.methods)
		}
		if err == nil {
			o.Rules, indexes[4], err = get[[]*consuldata.BindingRule](ctx, f.consul, "/v1/acl/binding-rules")
		}
		if err == nil {
			o.Roles, indexes[1], err = get[[]*consuldata.Role](ctx, f.consul, "/v1/acl/roles")
		}
		if err == nil {
			o.Policies, indexes[2], err = readEach(ctx, f.consul, "/v1/acl/policies", "/v1/acl/policy/", &f.policies)
		}
		if err != nil || indexes == last {
			break
		}
		last = indexes
	}
	return o, err
}

// originals returns Muster's form of what Consul has.
func (f *objectFollower) originals(ctx context.Context, report *consuldata.Report) ([]model.CopiedObject, error) {
	o, err := f.read(ctx)
	if err != nil {
		return nil, err
	}
	return o.Convert(endpoint.ConsulChecks(), report), nil
}

// pending returns the migration, and then what it would take to make the copies equal.
func (f *objectFollower) pending(ctx context.Context, report *consuldata.Report) (*model.Migration, []model.CopiedObject, error) {
	// The revision is read first, so that what another run copies meanwhile is not undone from an older reading.
	migration, err := f.current(ctx)
	if err != nil || migration.Complete() {
		return migration, nil, err
	}
	copies, _, err := get[[]model.CopyVersion](ctx, f.muster, migrationPath+"/copies")
	if err != nil {
		return nil, nil, err
	}
	originals, err := f.originals(ctx, report)
	if err != nil {
		return nil, nil, err
	}
	return migration, objectChanges(originals, copies), f.checkSource(ctx, migration)
}

// sync makes the copies equal, and returns the revision at which they are.
func (f *objectFollower) sync(ctx context.Context, report *consuldata.Report) (uint64, error) {
	migration, changes, err := f.pending(ctx, report)
	if err != nil {
		return 0, err
	}
	revision := migration.Revision
	send := func(run []model.CopiedObject) error {
		after, err := f.step(ctx, model.MigrationStep{Objects: &model.MigrationObjects{Revision: revision, Objects: run}})
		if err == nil {
			revision = after.Revision
		}
		return err
	}
	// Revocations go by themselves, so that no clash of names can hold them up.
	revoked := 0
	for revoked < len(changes) && changes[revoked].Version == "" && revokes(changes[revoked].Kind) {
		revoked++
	}
	if err = inSteps(changes[:revoked], stepObjects, send); err == nil {
		err = inSteps(changes[revoked:], stepObjects, send)
	}
	return revision, err
}

// revokes reports whether deleting an object of this kind can only take permissions away.
func revokes(kind model.CopyKind) bool {
	return kind == model.CopyToken || kind == model.CopyAuthMethod || kind == model.CopyQuery
}

// objectChanges orders the changes so that no token is ever without a policy that it links to, which may be a deny.
func objectChanges(originals []model.CopiedObject, copies []model.CopyVersion) []model.CopiedObject {
	versions := map[model.CopyVersion]string{}
	for _, c := range copies {
		versions[model.CopyVersion{Kind: c.Kind, ID: c.ID}] = c.Version
	}
	var first, stored, last []model.CopiedObject
	for _, o := range originals {
		name := model.CopyVersion{Kind: o.Kind, ID: o.ID}
		if versions[name] != o.Version {
			stored = append(stored, o)
		}
		delete(versions, name)
	}
	for _, c := range copies {
		gone := model.CopiedObject{CopyVersion: model.CopyVersion{Kind: c.Kind, ID: c.ID}}
		switch _, left := versions[gone.CopyVersion]; {
		case !left:
		case revokes(c.Kind):
			first = append(first, gone)
		default:
			last = append(last, gone)
		}
	}
	return slices.Concat(first, stored, last)
}
