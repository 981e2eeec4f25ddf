// Package provider has one address source in each of its directories. Its own tests hold them all
// to the same behaviour.
package provider
