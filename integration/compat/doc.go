// Package compat holds Muster against Consul 1.7.3 and against programs that were written for Consul.
// Its tests have the build tag outside, and run on Linux in a network namespace that holds only loopback.
package compat
