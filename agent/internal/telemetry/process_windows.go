package telemetry

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func cpuSeconds() (float64, bool) {
	var created, exited, kernel, user windows.Filetime
	err := windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user)
	// These two are spans in steps of 100 ns, not dates.
	seconds := func(t windows.Filetime) float64 {
		return float64(uint64(t.HighDateTime)<<32|uint64(t.LowDateTime)) / 1e7
	}
	return seconds(kernel) + seconds(user), err == nil
}

// memoryCounters is PROCESS_MEMORY_COUNTERS.
type memoryCounters struct {
	size       uint32
	_          uint32
	_          uintptr
	workingSet uintptr
	_          [4]uintptr
	committed  uintptr
	_          uintptr
}

func kernelCall(name string) (_ *windows.LazyProc, found bool) {
	call := windows.NewLazySystemDLL("kernel32.dll").NewProc(name)
	return call, call.Find() == nil
}

func readMemory() (c memoryCounters, known bool) {
	call, found := kernelCall("K32GetProcessMemoryInfo")
	if !found {
		return c, false
	}
	c.size = uint32(unsafe.Sizeof(c))
	ok, _, _ := call.Call(uintptr(windows.CurrentProcess()), uintptr(unsafe.Pointer(&c)), uintptr(c.size))
	return c, ok != 0
}

func residentBytes() (float64, bool) {
	c, known := readMemory()
	return float64(c.workingSet), known
}

func virtualBytes() (float64, bool) {
	c, known := readMemory()
	return float64(c.committed), known
}

func openDescriptors() (float64, bool) {
	call, found := kernelCall("GetProcessHandleCount")
	if !found {
		return 0, false
	}
	var count uint32
	ok, _, _ := call.Call(uintptr(windows.CurrentProcess()), uintptr(unsafe.Pointer(&count)))
	return float64(count), ok != 0
}

// maxDescriptors is the most handles that Windows gives any process.
func maxDescriptors() (float64, bool) { return 1 << 24, true }
