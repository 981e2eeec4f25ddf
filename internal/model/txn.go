package model

// The limits of a transaction, unless the config says otherwise.
const (
	DefaultTxnMaxOps  = 128
	DefaultTxnMaxSize = 512 << 10
)

// CatalogVerb says what a transaction does to a node, a service or a check.
type CatalogVerb string

// The catalog verbs. The conditional ones compare the ModifyIndex of the value given.
const (
	CatalogGet       CatalogVerb = "get"
	CatalogSet       CatalogVerb = "set"
	CatalogCAS       CatalogVerb = "cas"
	CatalogDelete    CatalogVerb = "delete"
	CatalogDeleteCAS CatalogVerb = "delete-cas"
)

// Stores reports whether the verb creates or updates its value.
func (v CatalogVerb) Stores() bool { return v == CatalogSet || v == CatalogCAS }

// Writes reports whether the verb can change the catalog.
func (v CatalogVerb) Writes() bool { return v.Stores() || v == CatalogDelete || v == CatalogDeleteCAS }

// TxnOp is one operation of a transaction. Exactly one field is set.
type TxnOp struct {
	KV      *KVOp
	Node    *NodeOp
	Service *ServiceOp
	Check   *CheckOp
}

// NodeOp is an operation on a node.
type NodeOp struct {
	Verb CatalogVerb
	Node Node
}

// ServiceOp is an operation on an instance of a service.
type ServiceOp struct {
	Verb    CatalogVerb
	Node    string
	Service NodeService
}

// CheckOp is an operation on a check.
type CheckOp struct {
	Verb  CatalogVerb
	Check HealthCheck
}

// Writes reports whether the operation can change anything.
func (op TxnOp) Writes() bool {
	return op.KV != nil && op.KV.Verb.Writes() || op.Node != nil && op.Node.Verb.Writes() ||
		op.Service != nil && op.Service.Verb.Writes() || op.Check != nil && op.Check.Verb.Writes()
}

// TxnResult is one value that a transaction read or wrote. Exactly one field is set.
type TxnResult struct {
	KV      *KVEntry     `json:",omitempty"`
	Node    *Node        `json:",omitempty"`
	Service *NodeService `json:",omitempty"`
	Check   *HealthCheck `json:",omitempty"`
}

// TxnError says why one operation failed.
type TxnError struct {
	OpIndex int
	What    string
}

// TxnResponse holds results or, if the transaction changed nothing because it failed, errors.
type TxnResponse struct {
	Results []TxnResult
	Errors  []TxnError
}
