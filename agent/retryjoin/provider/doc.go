// Package provider lists the address sources in its directories. Its own tests hold them all to the
// same behaviour.
//
// It is meant for outside programs. Importing it links every provider, the AWS SDK and client-go
// included; a program that needs only a few imports those instead.
package provider
