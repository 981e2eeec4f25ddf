// Package model holds the plain types that every layer shares. Their JSON is
// Consul's. They also travel as msgpack and are stored on disk, keyed by Go
// field name, so renaming a field changes those formats.
package model
