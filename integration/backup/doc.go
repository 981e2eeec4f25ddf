// Package backup tests that real clusters save their backups and come back from them. The test behind the build
// tag "outside" needs moto on PATH.
package backup
