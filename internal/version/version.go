// Package version says which release this is.
package version

import "runtime/debug"

const (
	// Muster is this release.
	Muster = "0.2.0"
	// ConsulAPI is the level of Consul's HTTP API that clients may assume. Nomad needs at least 1.8.0.
	ConsulAPI = "1.8.0"
)

// Revision returns the commit that the binary was built from, or "" if the build did not record it.
func Revision() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return s.Value[:min(len(s.Value), 8)]
			}
		}
	}
	return ""
}
