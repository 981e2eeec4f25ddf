package proc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"
)

const roleVariable = "PROC_TEST_ROLE"

// TestMain lets the test binary play the programs that the tests run.
func TestMain(m *testing.M) {
	switch role := os.Getenv(roleVariable); role {
	case "":
		os.Exit(m.Run())
	case "fail":
		fmt.Print("out")
		fmt.Fprint(os.Stderr, "err")
		os.Exit(3)
	case "child": // echoes until it is killed or the test hangs up
		if conn, err := net.Dial("tcp", os.Args[1]); err == nil {
			fmt.Println("connected")
			_, _ = io.Copy(conn, conn)
		}
	default:
		child := exec.Command(os.Args[0], os.Args[1])
		child.Env, child.Stderr = append(os.Environ(), roleVariable+"=child"), os.Stderr
		child.SysProcAttr = strayAttr(role == "wait for stray")
		out, _ := child.StdoutPipe()
		if child.Start() != nil {
			os.Exit(1)
		}
		_, _ = out.Read(make([]byte, 16))
		if role != "leave" {
			_ = child.Wait()
		}
	}
}

func command(ctx context.Context, role string, args ...string) *Cmd {
	cmd := Command(ctx, append([]string{os.Args[0]}, args...))
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

func TestExitCodeAndOutput(t *testing.T) {
	var stdout, stderr bytes.Buffer
	cmd := command(t.Context(), "fail")
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); !errors.As(err, &exit) || exit.ExitCode() != 3 || stdout.String() != "out" || stderr.String() != "err" {
		t.Fatalf("got %v, %q, %q", err, &stdout, &stderr)
	}
	if Command(t.Context(), nil).Run() == nil {
		t.Error("an empty command ran")
	}
}

func TestGrandchildren(t *testing.T) {
	for _, tc := range []struct {
		name, role string
		keep       bool
		want       error
	}{
		{"die with the context", "wait", true, context.Canceled},
		{"die outside the process group", "wait for stray", true, context.Canceled},
		{"die when the program exits", "leave", false, nil},
		{"may be kept", "leave", true, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer listener.Close()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			cmd := command(ctx, tc.role, listener.Addr().String())
			cmd.KeepChildren, cmd.Stderr = tc.keep, io.Discard
			done := make(chan error, 1)
			go func() { done <- cmd.Run() }()

			_ = listener.(*net.TCPListener).SetDeadline(time.Now().Add(time.Minute))
			grandchild, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			defer grandchild.Close()
			if tc.want != nil {
				cancel()
			}
			if err := <-done; !errors.Is(err, tc.want) {
				t.Fatalf("Run returned %v, want %v", err, tc.want)
			}

			survives := tc.keep && tc.want == nil
			if survives {
				_, _ = grandchild.Write([]byte{1})
			}
			_ = grandchild.SetDeadline(time.Now().Add(time.Minute))
			if _, err := grandchild.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) || (err == nil) != survives {
				t.Fatalf("reading from the grandchild gave %v; it should survive: %v", err, survives)
			}
		})
	}
}
