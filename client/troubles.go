package client

import "example.com/muster/internal/fault"

// Troubles lists what is wrong with the servers' disks and data, and the warnings about the cluster.
func (c *Client) Troubles() []fault.Fault { return c.monitor.Troubles() }
