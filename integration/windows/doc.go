// Package windows runs the Windows build under Wine, beside Linux agents. Its tests need the tag outside.
package windows
