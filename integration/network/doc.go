// Package network tests what agents say about firewalls, interfaces and Consul agents. The tests run
// in a network namespace of their own, and need Linux, ip, nft, consul and the build tag outside.
package network
