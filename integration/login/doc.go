// Package login logs in to real agents with the command line. The test with the build tag "outside" needs
// kube-apiserver and etcd on PATH.
package login
