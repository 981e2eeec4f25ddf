// Package load tests, on real agents, what keeps one caller from hurting the others.
package load
