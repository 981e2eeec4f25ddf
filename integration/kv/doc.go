// Package kv tests keys, sessions, locks and snapshots with real agents.
package kv
