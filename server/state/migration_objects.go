package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// copyRow records that an ACL object or a query came from Consul. Following Consul deletes no other.
type copyRow struct {
	Copy model.CopyVersion `since:"2" codec:",omitempty"`
}

func copyKey(kind model.CopyKind, id string) string { return db.Key(string(kind), id) }

var copyTable = db.NewTable("migration_copies", func(c *copyRow) string { return copyKey(c.Copy.Kind, c.Copy.ID) })

// MigrationCopies lists the objects that came from Consul.
func MigrationCopies(r db.Reader) []model.CopyVersion {
	all := []model.CopyVersion{}
	for row := range copyTable.All(r) {
		all = append(all, row.Copy)
	}
	return all
}

func forgetCopies(tx *db.Tx) {
	for _, c := range MigrationCopies(tx) {
		copyTable.Delete(tx, copyKey(c.Kind, c.ID))
	}
}

func followObjects(tx *db.Tx, objects []model.CopiedObject) error {
	// Queries may have exchanged their names.
	for _, o := range objects {
		if o.Query != nil {
			deleteQuery(tx, o.Query.ID)
		}
	}
	for _, o := range objects {
		if o.Version != "" {
			if err := storeObject(tx, o); err != nil {
				return err
			}
			copyTable.Put(tx, &copyRow{o.CopyVersion})
		} else if copyTable.Delete(tx, copyKey(o.Kind, o.ID)) != nil {
			if err := removeObject(tx, o.CopyVersion); err != nil {
				return err
			}
		}
	}
	return nil
}

func removeObject(tx *db.Tx, c model.CopyVersion) (err error) {
	switch c.Kind {
	case model.CopyPolicy:
		_, err = aclDelete(tx, model.ACLRef{Kind: model.ACLKindPolicy, ID: c.ID})
	case model.CopyRole:
		_, err = aclDelete(tx, model.ACLRef{Kind: model.ACLKindRole, ID: c.ID})
	case model.CopyToken:
		if c.ID != model.ACLAnonymousID {
			_, err = aclDelete(tx, model.ACLRef{Kind: model.ACLKindToken, ID: c.ID})
		}
	case model.CopyAuthMethod:
		_, err = aclMethodDelete(tx, ACLAuthMethodDeleteArgs{Name: c.ID})
	case model.CopyBindingRule:
		_, err = aclRuleDelete(tx, c.ID)
	case model.CopyQuery:
		deleteQuery(tx, c.ID)
	}
	return err
}

// storeObject takes an object that Consul has checked, with its IDs and its secret. Links may lead nowhere, as they may there.
// Hashes are made here, since compiled rules are found by theirs.
func storeObject(tx *db.Tx, o model.CopiedObject) error {
	// A copy of the same name is about to be renamed or deleted, as its original was.
	own := func(id string) bool { return id != o.ID && copyTable.Get(tx, copyKey(o.Kind, id)) == nil }
	switch {
	case o.ID == "":
	case o.Kind == model.CopyPolicy && o.Policy != nil && o.Policy.ID == o.ID && !aclBuiltinPolicy(o.ID):
		p := *o.Policy
		if slices.ContainsFunc(slices.Collect(aclPoliciesByName.Find(tx, strings.ToLower(p.Name))), func(p *model.ACLPolicy) bool { return own(p.ID) }) {
			return nameTaken(o.Kind, p.Name)
		}
		p.Hash, p.RaftIndex = nil, model.RaftIndex{}
		p.Hash = aclHashOf(p)
		aclPutPolicy(tx, p)
		return nil
	case o.Kind == model.CopyRole && o.Role != nil && o.Role.ID == o.ID:
		role := *o.Role
		if slices.ContainsFunc(slices.Collect(aclRolesByName.Find(tx, strings.ToLower(role.Name))), func(r *model.ACLRole) bool { return own(r.ID) }) {
			return nameTaken(o.Kind, role.Name)
		}
		role.Hash, role.RaftIndex = nil, model.RaftIndex{}
		role.Hash = aclHashOf(role)
		aclPutRole(tx, role)
		return nil
	case o.Kind == model.CopyAuthMethod && o.AuthMethod != nil && strings.ToLower(o.AuthMethod.Name) == o.ID:
		return storeMethod(tx, *o.AuthMethod, o.CopyVersion)
	case o.Kind == model.CopyBindingRule && o.BindingRule != nil && o.BindingRule.ID == o.ID:
		rule := *o.BindingRule
		if _, err := copiedMethod(tx, rule.AuthMethod); err != nil {
			return err
		}
		rule.RaftIndex = stamp(tx, cmp.Or(aclRules.Get(tx, rule.ID), &model.ACLBindingRule{}).CreateIndex)
		aclRules.Put(tx, &rule)
		return nil
	case o.Kind == model.CopyToken && o.Token != nil && o.Token.AccessorID == o.ID && o.Token.SecretID != "":
		t := *o.Token
		t.Hash, t.RaftIndex, t.SecretID = nil, model.RaftIndex{}, ""
		t.Hash, t.SecretID = aclHashOf(t), o.Token.SecretID
		// This replaces a token with the same secret, as when both clusters have one initial management token.
		_, err := aclReplicate(tx, model.ACLBatch{Tokens: []*model.ACLToken{&t}})
		return err
	case o.Kind == model.CopyQuery && o.Query != nil && o.Query.ID == o.ID:
		if _, err := applyQuerySet(tx, *o.Query); err != nil {
			return fmt.Errorf("prepared query %.256q: %w; rename or delete one of them", o.Query.Name, err)
		}
		return nil
	}
	return rpc.Errorf(rpc.Invalid, "the copy of %.40s %.64q is malformed", o.Kind, o.ID)
}

func nameTaken(kind model.CopyKind, name string) error {
	return migrationConflict("%s %.256q: this cluster has one of its own by that name; rename or delete one of them", kind, name)
}

// copiedMethod returns the record of the auth method with this name, or nil. It fails if the method is this cluster's own.
func copiedMethod(r db.Reader, name string) (*copyRow, error) {
	row := copyTable.Get(r, copyKey(model.CopyAuthMethod, strings.ToLower(name)))
	if row == nil && ACLAuthMethod(r, name) != nil {
		return nil, nameTaken(model.CopyAuthMethod, name)
	}
	return row, nil
}

func storeMethod(tx *db.Tx, m model.ACLAuthMethod, v model.CopyVersion) error {
	old, err := copiedMethod(tx, m.Name)
	if err != nil {
		return err
	}
	// If Consul has deleted the method and made another of its name, the logins here end as they did there.
	if old != nil && !old.Copy.SameOriginal(v) {
		for _, t := range slices.Collect(aclTokensByMethod.Find(tx, v.ID)) {
			aclRemove(tx, model.ACLRef{Kind: model.ACLKindToken, ID: t.AccessorID})
		}
	}
	m.RaftIndex = stamp(tx, cmp.Or(ACLAuthMethod(tx, m.Name), &model.ACLAuthMethod{}).CreateIndex)
	aclMethods.Put(tx, &m)
	return nil
}
