// Package closed tests clusters that have a secret, and the clients that join them by their identity.
package closed
