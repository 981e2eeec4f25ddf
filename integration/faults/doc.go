// Package faults runs real agents in network namespaces, injects faults of the network, the process and
// the disk, and checks that no acknowledged write is lost and that the agents say what is wrong.
// It needs Linux, root, ip, nsenter, nft and strace, and the tag outside.
package faults
