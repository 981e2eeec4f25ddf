// Package discovery tests that clusters form through the cloud and Kubernetes providers. The tests
// behind the build tag "outside" need moto, etcd and kube-apiserver on PATH.
package discovery
