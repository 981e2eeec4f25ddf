package model

// DefaultKVMaxValueSize is the largest value, in bytes, unless the config says otherwise.
const DefaultKVMaxValueSize = 512 << 10

// KVEntry is a stored key. Its encoded field names are short, since a snapshot repeats them for every key.
type KVEntry struct {
	// LockIndex counts the times that the lock was taken.
	LockIndex uint64 `codec:"l"`
	Key       string `codec:"k"`
	Flags     uint64 `codec:"f"`
	// Value is nil when empty.
	Value Bytes `codec:"v"`
	// Session holds the key's lock.
	Session     string `codec:"s" json:",omitempty"`
	CreateIndex uint64 `codec:"c"`
	ModifyIndex uint64 `codec:"m"`
}

// KVChange is a key that was written, or else deleted. A deleted one has only its Key and ModifyIndex.
type KVChange struct {
	KVEntry
	Deleted bool `codec:"d,omitempty" json:",omitempty"`
}

// KVVerb says what a KVOp does.
type KVVerb string

// The verbs that write.
const (
	KVSet        KVVerb = "set"
	KVCAS        KVVerb = "cas"
	KVLock       KVVerb = "lock"
	KVUnlock     KVVerb = "unlock"
	KVDelete     KVVerb = "delete"
	KVDeleteCAS  KVVerb = "delete-cas"
	KVDeleteTree KVVerb = "delete-tree"
)

// The verbs that only read, which exist only in transactions.
const (
	KVGet            KVVerb = "get"
	KVGetOrEmpty     KVVerb = "get-or-empty"
	KVGetTree        KVVerb = "get-tree"
	KVCheckIndex     KVVerb = "check-index"
	KVCheckSession   KVVerb = "check-session"
	KVCheckNotExists KVVerb = "check-not-exists"
)

// Writes reports whether the verb can change the store.
func (v KVVerb) Writes() bool {
	switch v {
	case KVSet, KVCAS, KVLock, KVUnlock, KVDelete, KVDeleteCAS, KVDeleteTree:
		return true
	}
	return false
}

// KVOp is one operation on a key, alone or in a transaction.
type KVOp struct {
	Verb  KVVerb `codec:"o"`
	Key   string `codec:"k"`
	Value Bytes  `codec:"v"`
	Flags uint64 `codec:"f"`
	// Index is the ModifyIndex that a conditional verb expects.
	Index   uint64 `codec:"i"`
	Session string `codec:"s"`
}
