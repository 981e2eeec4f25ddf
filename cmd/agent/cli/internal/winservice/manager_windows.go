package winservice

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/eventlog"
	"golang.org/x/sys/windows/svc/mgr"

	"example.com/muster/internal/notify"
)

const servicePoll = 25 * time.Millisecond

type windowsServices struct{ scm *mgr.Mgr }

func openServiceManager() (serviceManager, error) {
	scm, err := mgr.Connect()
	if errors.Is(err, windows.ERROR_ACCESS_DENIED) {
		return nil, errors.New("managing services needs an administrator: open the terminal with 'Run as administrator'")
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach the service manager: %w", err)
	}
	return windowsServices{scm}, nil
}

func (w windowsServices) Close() error { return w.scm.Disconnect() }

func (w windowsServices) open(name string) (*mgr.Service, error) {
	s, err := w.scm.OpenService(name)
	if errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		return nil, fmt.Errorf("there is no service %s: run 'agent service install', or give its -name", name)
	} else if err != nil {
		return nil, fmt.Errorf("cannot open the service %s: %w", name, err)
	}
	return s, nil
}

func (w windowsServices) install(name string, args []string) (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	files := serviceFilesOf(name)
	if err := files.create(); err != nil {
		return "", err
	}
	s, err := w.scm.CreateService(name, program, mgr.Config{
		DisplayName: "Muster agent (" + name + ")", Description: "Service discovery, health checks, DNS and a key/value store.",
		StartType: mgr.StartAutomatic, ErrorControl: mgr.ErrorNormal,
	}, args...)
	switch {
	case errors.Is(err, windows.ERROR_SERVICE_EXISTS):
		return "", fmt.Errorf("the service %s exists already: uninstall it first, or choose another -name", name)
	case errors.Is(err, windows.ERROR_SERVICE_MARKED_FOR_DELETE):
		return "", fmt.Errorf("the service %s is still being removed: close the Services window, and try again", name)
	case err != nil:
		return "", fmt.Errorf("cannot install the service %s: %w", name, err)
	}
	defer s.Close()
	// Windows repeats the last action for ever.
	err = s.SetRecoveryActions([]mgr.RecoveryAction{
		{Type: mgr.ServiceRestart, Delay: 2 * time.Second},
		{Type: mgr.ServiceRestart, Delay: 10 * time.Second},
		{Type: mgr.ServiceRestart, Delay: time.Minute},
	}, uint32(time.Hour/time.Second))
	if err != nil {
		return "", errors.Join(fmt.Errorf("cannot set the recovery actions: %w", err), s.Delete())
	}
	// Without this, only a crash is a failure, and a start that came before the network would be final.
	// Wine lacks the setting.
	if err := s.SetRecoveryActionsOnNonCrashFailures(true); err != nil && !errors.Is(err, windows.RPC_S_INVALID_TAG) && !errors.Is(err, windows.ERROR_INVALID_LEVEL) {
		return "", errors.Join(fmt.Errorf("cannot turn on recovery from failed starts: %w", err), s.Delete())
	}
	// This fails if the source exists, and events are logged even without one.
	_ = eventlog.InstallAsEventCreate(name, eventlog.Error|eventlog.Warning|eventlog.Info)
	return files.dir, nil
}

func (w windowsServices) uninstall(ctx context.Context, name string) error {
	if err := w.stop(ctx, name); err != nil {
		return err
	}
	s, err := w.open(name)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.Delete(); err != nil {
		return fmt.Errorf("cannot remove the service %s: %w", name, err)
	}
	_ = eventlog.Remove(name) // a service made with sc.exe has none
	return nil
}

func (w windowsServices) start(ctx context.Context, name string) error {
	s, err := w.open(name)
	if err != nil {
		return err
	}
	defer s.Close()
	status, err := settledService(ctx, s)
	if err != nil || status.State == svc.Running {
		return err
	}
	files := serviceFilesOf(name)
	_ = os.Remove(files.lastError())
	err = s.Start()
	// The database is locked while another service starts.
	for errors.Is(err, windows.ERROR_SERVICE_DATABASE_LOCKED) && notify.Sleep(ctx, servicePoll, nil) {
		err = s.Start()
	}
	if err == nil || errors.Is(err, windows.ERROR_SERVICE_ALREADY_RUNNING) {
		if status, err = settledService(ctx, s); err != nil || status.State == svc.Running {
			return err
		}
		err = fmt.Errorf("it stopped with code %d; see %s and the Application event log", status.Win32ExitCode, files.dir)
	}
	if text, _ := os.ReadFile(files.lastError()); len(text) > 0 {
		return fmt.Errorf("the service %s did not start. It said:\n%s", name, strings.TrimSpace(string(text)))
	}
	return fmt.Errorf("the service %s did not start: %w", name, err)
}

func (w windowsServices) stop(ctx context.Context, name string) error {
	s, err := w.open(name)
	if err != nil {
		return err
	}
	defer s.Close()
	status, err := settledService(ctx, s)
	if err != nil || status.State == svc.Stopped {
		return err
	}
	process, processErr := windows.OpenProcess(windows.SYNCHRONIZE, false, status.ProcessId)
	if processErr == nil {
		defer func() { _ = windows.CloseHandle(process) }()
	}
	if _, err := s.Control(svc.Stop); err != nil && !errors.Is(err, windows.ERROR_SERVICE_NOT_ACTIVE) {
		return fmt.Errorf("cannot stop the service %s: %w", name, err)
	}
	if _, err := awaitService(ctx, s, "stop", func(state svc.State) bool { return state == svc.Stopped }); err != nil {
		return err
	}
	// An upgrade can replace the program only once the process is gone too.
	if processErr == nil {
		_, _ = windows.WaitForSingleObject(process, 5000)
	}
	return nil
}

func settledService(ctx context.Context, s *mgr.Service) (svc.Status, error) {
	return awaitService(ctx, s, "finish starting or stopping", func(state svc.State) bool { return state != svc.StartPending && state != svc.StopPending })
}

func awaitService(ctx context.Context, s *mgr.Service, what string, reached func(svc.State) bool) (svc.Status, error) {
	for {
		status, err := s.Query()
		if err != nil || reached(status.State) {
			return status, err
		}
		if !notify.Sleep(ctx, servicePoll, nil) {
			return status, fmt.Errorf("gave up waiting for the service %s to %s; see its log, or raise -timeout", s.Name, what)
		}
	}
}
