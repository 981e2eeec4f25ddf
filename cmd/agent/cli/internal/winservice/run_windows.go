package winservice

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"

	"example.com/muster/agent"
	"example.com/muster/agent/config"
	"example.com/muster/cmd/agent/cli/internal/agentcmd"
	"example.com/muster/cmd/agent/cli/internal/command"
)

const (
	serviceLogBytes = 10 << 20
	serviceLogFiles = 10
	// serviceWaitHint is how long, in milliseconds, Windows should wait for the next sign of progress.
	serviceWaitHint = 30000
	serviceControls = svc.AcceptStop | svc.AcceptShutdown | svc.AcceptPreShutdown | svc.AcceptParamChange
)

// Run runs the agent if the service manager started this process, whoever made the service's entry.
func Run(env *command.Env, args []string) (code int, ran bool) {
	if !strings.EqualFold(parentProgram(), "services.exe") {
		return 0, false
	}
	s := &windowsService{env: *env, args: args, requests: make(chan os.Signal, 2), states: make(chan svc.State)}
	// Windows ignores this name for a service with a process of its own, and passes the real one to Execute.
	if err := svc.Run("muster", s); errors.Is(err, windows.ERROR_FAILED_SERVICE_CONTROLLER_CONNECT) {
		return 0, false
	} else if err != nil {
		serviceFilesOf("muster").recordFailure("Error: cannot reach the service manager: " + err.Error())
		return 1, true
	}
	return s.code, true
}

// parentProgram is used in place of svc.IsWindowsService, which also wants session 0, where Wine does not put services.
func parentProgram() string {
	snapshot, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = windows.CloseHandle(snapshot) }()
	parent, entry := uint32(os.Getppid()), windows.ProcessEntry32{Size: uint32(unsafe.Sizeof(windows.ProcessEntry32{}))}
	for err = windows.Process32First(snapshot, &entry); err == nil; err = windows.Process32Next(snapshot, &entry) {
		if entry.ProcessID == parent {
			return windows.UTF16ToString(entry.ExeFile[:])
		}
	}
	return ""
}

// windowsService is the agent's supervisor, and the service manager's handler.
type windowsService struct {
	agentcmd.Terminal
	env      command.Env
	args     []string
	files    serviceFiles
	requests chan os.Signal
	states   chan svc.State
	code     int
}

func (s *windowsService) Signals() (<-chan os.Signal, func()) { return s.requests, func() {} }
func (s *windowsService) Stopping()                           { s.states <- svc.StopPending }

func (s *windowsService) Started(*agent.Agent) {
	_ = os.Remove(s.files.lastError())
	s.states <- svc.Running
}

func (s *windowsService) Adjust(c *config.Config) {
	if c.Log.File != "" {
		return
	}
	c.Log.File = s.files.log()
	if c.Log.RotateBytes == 0 {
		c.Log.RotateBytes = serviceLogBytes
	}
	if c.Log.RotateMaxFiles == 0 {
		c.Log.RotateMaxFiles = serviceLogFiles
	}
}

// run includes parsing the command line, so that a mistake there is recorded like any other.
func (s *windowsService) run() int {
	// If the directory cannot be made, opening the log says so, and a config with its own log_file still runs.
	_ = s.files.create()
	s.files.keepCrashes()
	var stderr strings.Builder
	s.env.Stdout, s.env.Stderr = io.Discard, &stderr
	code := command.Dispatch(context.Background(), &s.env, []command.Command{agentcmd.Agent(s)}, s.args)
	if code != 0 {
		s.files.recordFailure(stderr.String())
	}
	return code
}

// Execute returns, and so reports the stop, only after the agent has let go of its ports and data directory.
func (s *windowsService) Execute(args []string, controls <-chan svc.ChangeRequest, report chan<- svc.Status) (ownCode bool, code uint32) {
	s.files = serviceFilesOf(args[0])
	exited := make(chan int, 1)
	go func() { exited <- s.run() }()
	progress := time.NewTicker(time.Second)
	defer progress.Stop()
	status, toldToStop := svc.Status{State: svc.StartPending, WaitHint: serviceWaitHint}, false
	for {
		report <- status
		var tick <-chan time.Time
		if status.State != svc.Running {
			tick = progress.C
		}
		select {
		case <-tick:
			status.CheckPoint++
		case state := <-s.states:
			if state == svc.Running && !toldToStop {
				status = svc.Status{State: svc.Running, Accepts: serviceControls}
			} else if status.State != svc.StopPending {
				status = svc.Status{State: svc.StopPending, WaitHint: serviceWaitHint}
			}
		case control := <-controls:
			switch {
			case toldToStop: // a second SIGTERM would cut the leave short
			case control.Cmd == svc.Stop || control.Cmd == svc.Shutdown || control.Cmd == svc.PreShutdown:
				status, toldToStop = svc.Status{State: svc.StopPending, WaitHint: serviceWaitHint}, true
				s.requests <- syscall.SIGTERM
			case control.Cmd == svc.ParamChange && len(s.requests) == 0: // which keeps room for the stop
				s.requests <- syscall.SIGHUP
			}
		case s.code = <-exited:
			if toldToStop {
				// Any other code would have the recovery actions undo the stop.
				s.code = 0
			}
			return true, uint32(s.code)
		}
	}
}
