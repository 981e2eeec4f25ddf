// Package endpoint holds the servers' handlers, a file for each subject.
//
// It is not meant for outside programs.
package endpoint
