//go:build !windows

package winservice

import (
	"errors"

	"example.com/muster/cmd/agent/cli/internal/command"
)

func openServiceManager() (serviceManager, error) {
	return nil, errors.New("'agent service' manages a Windows service; on Linux, install the deb or rpm and use systemctl. To register a service in the catalog, use 'agent services'")
}

// Run does nothing here, since only Windows has a service manager.
func Run(*command.Env, []string) (code int, ran bool) { return 0, false }
