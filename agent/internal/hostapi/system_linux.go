package hostapi

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func (r *report) addSystem() []error {
	return []error{r.addKernel(), r.addMemory(), r.addCPUModel(), r.addDisk()}
}

func (r *report) addKernel() error {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return fmt.Errorf("uname: %w", err)
	}
	r.Host.KernelArch, r.Host.KernelVersion = unix.ByteSliceToString(name.Machine[:]), unix.ByteSliceToString(name.Release[:])
	var up unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &up); err != nil {
		return fmt.Errorf("uptime: %w", err)
	}
	r.Host.Uptime, _ = up.Unix()
	return nil
}

func (r *report) addMemory() error {
	fields, err := readFields("/proc/meminfo")
	if err != nil {
		return err
	}
	size := func(name string) uint64 {
		kib, _ := strconv.ParseUint(strings.TrimSuffix(fields[name], " kB"), 10, 64)
		return kib << 10
	}
	total, available := size("MemTotal"), size("MemAvailable")
	r.Memory = &memory{usageOf(total, size("MemFree"), total-min(available, total)), available}
	return nil
}

func (r *report) addCPUModel() error {
	fields, err := readFields("/proc/cpuinfo")
	for i := range r.CPU {
		r.CPU[i].ModelName = fields["model name"]
	}
	return err
}

func (r *report) addDisk() error {
	var fs unix.Statfs_t
	if err := unix.Statfs("/", &fs); err != nil {
		return fmt.Errorf("statfs: %w", err)
	}
	block := uint64(fs.Bsize)
	r.Disk = &disk{"/", usageOf(fs.Blocks*block, fs.Bavail*block, (fs.Blocks-fs.Bfree)*block)}
	return nil
}

// readFields reads lines of the form "name: value".
func readFields(path string) (map[string]string, error) {
	text, err := os.ReadFile(path)
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return fields, err
}
