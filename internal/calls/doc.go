// Package calls declares every RPC as a typed value, one file for each subject.
// A call's name and the field names of its types travel on the wire and must not change.
package calls
