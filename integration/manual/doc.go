// Package manual checks what the manual points at.
package manual
