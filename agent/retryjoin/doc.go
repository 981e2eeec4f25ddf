// Package retryjoin finds an agent's cluster and keeps it found.
//
// A Registry reads join strings into Sources, each backed by a Provider. A Loop asks the sources,
// dials what they return, and searches again whenever the servers are gone. Its Status is a copied
// value, which Diagnose turns into a reason, the facts and a next step.
//
// It is meant for outside programs, to write a [Provider] or to read an agent's [Status].
package retryjoin
