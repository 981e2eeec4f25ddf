package telemetry

import (
	"strings"
	"time"
)

const processPrefix = "process."

// figure reads one thing about this process. Not every system tells each.
type figure func() (value float64, known bool)

// addProcess declares what Prometheus's own libraries report of a process.
func (r *Registry) addProcess() {
	started := float64(time.Now().Unix())
	for _, g := range []struct {
		name, help string
		read       figure
	}{
		{"cpu_seconds_total", "Processor time since start, user and system, in seconds.", cpuSeconds},
		{"resident_memory_bytes", "Bytes of memory that are resident.", residentBytes},
		{"virtual_memory_bytes", "Bytes of virtual memory.", virtualBytes},
		{"open_fds", "Open file descriptors or, on Windows, handles.", openDescriptors},
		{"max_fds", "The limit of open file descriptors.", maxDescriptors},
		{"start_time_seconds", "When the agent started, in seconds since 1970.", func() (float64, bool) { return started, true }},
	} {
		r.Gauges(processPrefix+g.name, g.help, nil, func(emit Emit) {
			if value, known := g.read(); known {
				emit(value)
			}
		})
	}
}

func ofProcess(s reading) bool { return strings.HasPrefix(s.name, processPrefix) }

// standardProcess copies the process's readings as every Prometheus target has them: with no prefix and no filter.
func standardProcess(all []reading) (process []reading) {
	for _, s := range all {
		if !ofProcess(s) {
			continue
		}
		if strings.HasSuffix(s.name, "_total") {
			s.kind = kindLibraryCounter
		}
		process = append(process, s)
	}
	return process
}
