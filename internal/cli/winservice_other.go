//go:build !windows

package cli

import "errors"

func openServiceManager() (serviceManager, error) {
	return nil, errors.New("'agent service' manages a Windows service; on Linux, install the deb or rpm and use systemctl. To register a service in the catalog, use 'agent services'")
}

func runAsService(*Env, []string) (code int, ran bool) { return 0, false }
