// Package acl compares Muster's ACL decisions with Consul's. Its test is behind the build tag
// "outside" and needs consul on PATH.
package acl
