// Package faults runs real agents in network namespaces, injects seeded faults, and checks that the
// history of their clients is linearizable. It needs Linux, root, ip, nsenter and nft, and the tag outside.
package faults
