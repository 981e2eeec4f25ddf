// Package leader holds the loops that keep the state in step with time and with gossip.
//
// It is not meant for outside programs.
package leader
