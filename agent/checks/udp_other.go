//go:build !windows

package checks

import "net"

// reportRefusals has nothing to do: a connected socket reports them already.
func reportRefusals(*net.UDPConn) {}
