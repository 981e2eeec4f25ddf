package model

import "time"

// JoinTokenPrefix begins every join token's secret, which tells it from a JWT.
const JoinTokenPrefix = "muster-join-"

// JoinToken lets machines that have no other identity into a closed cluster.
type JoinToken struct {
	ID          string
	Description string
	// Node is the name that a user of the token may take. A final * stands for any text.
	Node           string
	UsesLeft       int
	ExpirationTime time.Time
}

// NewJoinToken is a join token as it is shown once, with its secret.
type NewJoinToken struct {
	JoinToken
	Secret string
}

// Admission ties a node's name to the identity and the key that were admitted under it.
type Admission struct {
	Node string
	// Method is the auth method's name, or says which other kind of proof was used.
	Method string
	// Subject is who proved themselves. It is unique within the method.
	Subject string
	// Address is where the proof came from.
	Address string
	// AccessorID is that of the node's agent token. It is empty while the node is away, and with ACLs off.
	AccessorID string
	// ExpirationTime is that of the node's certificate. After it, a node that has left loses its hold on the name.
	ExpirationTime time.Time
	ModifyIndex    uint64
}

// ACLMethodDefinition is an auth method and its binding rules, as they stand in a server's config.
type ACLMethodDefinition struct {
	Method ACLAuthMethod
	Rules  []ACLBindingRule
}
