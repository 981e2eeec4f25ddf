//go:build outside && linux

package ui

import (
	"testing"

	"example.com/muster/integration/harness"
)

// Browsers call their makers whatever their settings say. Here they have nothing but loopback.
func TestMain(m *testing.M) { harness.IsolatedMain(m) }
