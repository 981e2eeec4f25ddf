package agentcmd

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"example.com/muster/agent"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/cmd/agent/cli/internal/command"
)

// systemdStatusLimit keeps a message within the 4,096 bytes that systemd reads.
const systemdStatusLimit = 500

// systemd speaks the protocol of sd_notify(3).
type systemd struct {
	Terminal
	socket  string
	stderr  io.Writer
	warning sync.Once
	// quit ends the status reports, and reports waits for them.
	quit    chan struct{}
	reports sync.WaitGroup
}

func findSupervisor(env *command.Env) Supervisor {
	socket := env.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return Terminal{}
	}
	// Checks, watches and exec= sources must not speak for the agent.
	_ = os.Unsetenv("NOTIFY_SOCKET")
	return &systemd{socket: socket, stderr: env.Stderr, quit: make(chan struct{})}
}

// started does not wait for a cluster: the first server would time out, and be killed, waiting for the second.
func (s *systemd) Started(a *agent.Agent) {
	status, _ := a.JoinStatus()
	last := systemdStatus(status)
	s.send("READY=1\nSTATUS=" + last)
	s.reports.Go(func() {
		for {
			status, changed := a.JoinStatus()
			if line := systemdStatus(status); line != last {
				last = line
				s.send("STATUS=" + line)
			}
			select {
			case <-changed:
			case <-time.After(5 * time.Second): // a reason can also change with time alone
			case <-s.quit:
				return
			}
		}
	})
}

func (s *systemd) Reloading() func() {
	// Type=notify-reload wants the time.
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	s.send(fmt.Sprintf("RELOADING=1\nMONOTONIC_USEC=%d", now.Nano()/1000))
	return func() { s.send("READY=1") }
}

func (s *systemd) Stopping() {
	close(s.quit)
	s.reports.Wait()
	s.send("STOPPING=1\nSTATUS=stopping")
}

// send dials each time, since systemd may have been executed again since the last.
func (s *systemd) send(message string) {
	conn, err := net.Dial("unixgram", s.socket)
	if err == nil {
		defer conn.Close()
		_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Second))
		_, err = io.WriteString(conn, message)
	}
	if err != nil {
		s.warning.Do(func() { fmt.Fprintln(s.stderr, "Warning: cannot notify systemd at NOTIFY_SOCKET:", err) })
	}
}

func systemdStatus(status retryjoin.Status) string {
	line := string(status.State)
	switch why := retryjoin.Diagnose(status); {
	case why.Reason != "":
		line += fmt.Sprintf(" (%s): %s", why.Reason, why.Detail)
	case status.Leader != "":
		line += fmt.Sprintf(": the leader is %s; servers alive: %d", status.Leader, status.ServersAlive)
	}
	// A source's error may hold a line break, which would begin another assignment.
	line = strings.Join(strings.Fields(strings.ReplaceAll(line, "\x00", " ")), " ")
	return strings.ToValidUTF8(line[:min(len(line), systemdStatusLimit)], "")
}
