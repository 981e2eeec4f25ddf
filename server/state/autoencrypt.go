package state

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/pki"
	"example.com/muster/server/internal/db"
)

var autoEncryptCAs = db.NewTable("auto-encrypt-ca", func(*pki.Pair) string { return "" })

// AutoEncryptCAInit stores a CA unless there is one already, and returns the one in force.
var AutoEncryptCAInit = newCommand(50, capability.V1, func(tx *db.Tx, ca pki.Pair) (*pki.Pair, error) {
	if old := AutoEncryptCA(tx); old != nil {
		return old, nil
	}
	autoEncryptCAs.Put(tx, &ca)
	return &ca, nil
})

// AutoEncryptCA returns the CA that signs clients' certificates, or nil. No call may return its key.
func AutoEncryptCA(r db.Reader) *pki.Pair { return autoEncryptCAs.Get(r, "") }
