//go:build unix

package telemetry

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func cpuSeconds() (float64, bool) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds(), err == nil
}

func virtualBytes() (float64, bool)  { return statm(0) }
func residentBytes() (float64, bool) { return statm(1) }

// statm reads a column of Linux's account of memory, which is in pages.
func statm(column int) (float64, bool) {
	text, _ := os.ReadFile("/proc/self/statm")
	fields := strings.Fields(string(text))
	if len(fields) <= column {
		return 0, false
	}
	pages, err := strconv.ParseFloat(fields[column], 64)
	return pages * float64(os.Getpagesize()), err == nil
}

func openDescriptors() (float64, bool) {
	path := "/dev/fd"
	if runtime.GOOS == "linux" {
		path = "/proc/self/fd"
		// Since Linux 6.2 the size is the count, which can be had even when no descriptor is left.
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			return float64(info.Size()), true
		}
	}
	dir, err := os.Open(path)
	if err != nil {
		return 0, false
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	// One of them is dir.
	return float64(len(names) - 1), err == nil
}

func maxDescriptors() (float64, bool) {
	var limit syscall.Rlimit
	err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return float64(limit.Cur), err == nil
}
