package winservice

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc/eventlog"
)

// serviceDirAccess admits the system, administrators and the owner. What ProgramData
// would hand down lets every user read files and add them.
const serviceDirAccess = "D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;OW)"

// serviceFiles are where a service, which has no console, leaves word.
type serviceFiles struct{ dir, name string }

func serviceFilesOf(name string) serviceFiles {
	// Not the variable: a service's environment need not match that of the shell that looks for its error.
	base, err := windows.KnownFolderPath(windows.FOLDERID_ProgramData, 0)
	if err != nil {
		base = `C:\ProgramData`
	}
	return serviceFiles{filepath.Join(base, "Muster", "logs"), name}
}

func (f serviceFiles) log() string       { return filepath.Join(f.dir, f.name+".log") }
func (f serviceFiles) lastError() string { return filepath.Join(f.dir, f.name+".error.txt") }
func (f serviceFiles) crashes() string   { return filepath.Join(f.dir, f.name+".crash.txt") }

func (f serviceFiles) create() error {
	parent, err := windows.UTF16PtrFromString(filepath.Dir(f.dir))
	if err != nil {
		return err
	}
	access := windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{}))}
	if access.SecurityDescriptor, err = windows.SecurityDescriptorFromString(serviceDirAccess); err != nil {
		return err
	}
	if err := windows.CreateDirectory(parent, &access); err != nil && !errors.Is(err, os.ErrExist) {
		return fmt.Errorf("cannot create %s: %w", filepath.Dir(f.dir), err)
	}
	return os.MkdirAll(f.dir, 0o700)
}

// keepCrashes sends a panic's trace to a file. Without the file, the agent still runs.
func (f serviceFiles) keepCrashes() {
	const limit = 10 << 20
	mode := os.O_CREATE | os.O_WRONLY | os.O_APPEND
	if info, err := os.Stat(f.crashes()); err == nil && info.Size() > limit {
		mode |= os.O_TRUNC
	}
	if file, err := os.OpenFile(f.crashes(), mode, 0o600); err == nil {
		_ = debug.SetCrashOutput(file, debug.CrashOptions{})
		_ = file.Close()
	}
}

// recordFailure writes to two places, since either may be out of reach.
func (f serviceFiles) recordFailure(text string) {
	const eventLimit = 30000
	_ = os.WriteFile(f.lastError(), []byte(text), 0o600)
	if events, err := eventlog.Open(f.name); err == nil {
		_ = events.Error(1, text[max(0, len(text)-eventLimit):])
		_ = events.Close()
	}
}
