package config

import (
	"testing"
	"time"
)

func TestConsulsAuditBlock(t *testing.T) {
	want := Audit{Enabled: true, IncludeReads: true, Path: "audit/audit.json", Mode: 0o640, RotateBytes: 25165824, RotateDuration: time.Hour, RotateMaxFiles: 15}
	for _, text := range []string{
		`audit {
			enabled = true
			sink "My sink" {
				type = "file"
				format = "json"
				path = "audit/audit.json"
				mode = "0640"
				delivery_guarantee = "best-effort"
				rotate_duration = "1h"
				rotate_max_files = 15
				rotate_bytes = 25165824
			}
		}`,
		`{"audit": {"enabled": true, "sink": {"My sink": {"type": "file", "path": "audit/audit.json", "mode": "0640",
			"rotate_duration": "1h", "rotate_max_files": 15, "rotate_bytes": 25165824}}}}`,
	} {
		equal(t, mustLoad(t, "-hcl", text).Audit, want)
	}
	for text, want := range map[string]string{
		`audit { enabled = true }`:                                        "needs a sink with a path",
		`audit { sink { path = "a" } }`:                                   "needs a name",
		`audit { sink "a" { path = "a" } sink "b" { path = "b" } }`:       "a second sink",
		`audit { sink "a" { path = "a" delivery_guarantee = "always" } }`: `must be one of ["best-effort"]`,
		`audit { sink "a" { pth = "a" } }`:                                `did you mean "path"`,
		`audit { sink "a" { path = "a" mode = "0999" } }`:                 "permissions in octal",
	} {
		_, _, err := Load(parseFlags(t, "-hcl", text), testOptions())
		wantError(t, err, want)
	}
}

func TestBadSinkSettingsOnlyWarn(t *testing.T) {
	c, warnings := mustLoadWith(t, testOptions(), "-hcl", `syslog_facility = "nope"
		telemetry { prefix_filter = ["consul.raft", "-consul.http"], dogstatsd_tags = ["a,b", "env:prod"], statsite_address = "host" }`)
	equal(t, len(warnings), 4)
	for i, want := range []string{"syslog_facility is ignored", "prefix_filter item 1 is ignored", "dogstatsd_tags item 1 is ignored", "statsite_address is ignored"} {
		wantWarning(t, warnings[i:i+1], want)
	}
	equal(t, c.MetricSinks, MetricSinks{PrefixFilter: []string{"-consul.http"}, DogStatsDTags: []string{"env:prod"}, FilterDefault: true})
	equal(t, mustLoad(t, "-hcl", `syslog_facility = "LOCAL5"`).Syslog.Facility, "local5")
}
