//go:build !linux

package agentcmd

import "example.com/muster/cmd/agent/cli/internal/command"

func findSupervisor(*command.Env) Supervisor { return Terminal{} }
