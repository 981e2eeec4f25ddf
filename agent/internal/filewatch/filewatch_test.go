package filewatch

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAChangeIsReportedOnceItRestsAndFits(t *testing.T) {
	dir := t.TempDir()
	key, cert := filepath.Join(dir, "key"), filepath.Join(dir, "cert")
	write := func(path, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Error(err)
		}
	}
	write(key, "1")
	write(cert, "1")
	synctest.Test(t, func(t *testing.T) {
		var changes atomic.Int32
		files := func() []string { return []string{key, cert} }
		w := Watcher{
			Files: files, Since: Read(files()), Changed: func() { changes.Add(1) },
			Whole: func() bool {
				k, _ := os.ReadFile(key)
				c, _ := os.ReadFile(cert)
				return string(k) == string(c)
			},
		}
		go func() { _ = w.Run(t.Context()) }()
		after := func(seconds time.Duration, want int32, what string) {
			t.Helper()
			time.Sleep(seconds * time.Second)
			synctest.Wait()
			if got := changes.Swap(0); got != want {
				t.Errorf("%s: %d changes, want %d", what, got, want)
			}
		}
		write(key, "1")
		after(30, 0, "the same content again")

		for _, text := range []string{"2", "3", "4"} {
			write(key, text)
			write(cert, text)
			after(1, 0, "files that keep changing")
		}
		after(30, 1, "files that have come to rest")

		write(key, "5")
		after(8, 0, "a key without its certificate")
		write(cert, "5")
		after(2, 1, "the certificate")

		write(key, "6")
		after(60, 1, "a certificate that never comes")

		if err := os.Remove(cert); err != nil {
			t.Fatal(err)
		}
		after(30, 1, "a file that is gone")
	})
}
