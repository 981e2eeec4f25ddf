// Package migrate moves the data and the machines of a real Consul cluster into Muster.
package migrate
