//go:build !linux

package cli

func findSupervisor(*Env) supervisor { return terminal{} }
