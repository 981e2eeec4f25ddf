// Package services tests a node's services, checks and watches with real agents.
package services
