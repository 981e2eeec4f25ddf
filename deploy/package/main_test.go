package main

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"strings"
	"testing"
)

func TestWindowsIsPackedAsAZip(t *testing.T) {
	out, windows := t.TempDir(), target{"windows", "arm64"}
	if err := os.Mkdir(windows.stage(out), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(windows.program(windows.stage(out)), []byte("MZ"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := windows.pack(out); err != nil {
		t.Fatal(err)
	}
	archive, err := zip.OpenReader(windows.file(out, "zip"))
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	if data, err := fs.ReadFile(archive, "agent.exe"); string(data) != "MZ" {
		t.Errorf("agent.exe holds %q (%v)", data, err)
	}
}

func TestUnknownTargetIsRefusedBeforeAnyBuild(t *testing.T) {
	t.Chdir("../..")
	if err := release([]string{"linux/amd64", "linux-arm64"}, t.TempDir()); err == nil || !strings.Contains(err.Error(), "choose from linux/amd64") {
		t.Errorf("got %v", err)
	}
}

func TestNoticesCoverWhatIsLinkedAndNoMore(t *testing.T) {
	text, err := target{"windows", "amd64"}.notices("../../cmd/agent")
	if err != nil {
		t.Fatal(err)
	}
	for part, want := range map[string]bool{
		"==== Go: LICENSE": true, "==== github.com/hashicorp/raft@v": true, "Mozilla Public License": true, "aws-sdk-go-v2@v": true, "NOTICE": true,
		"hashicorp/raft-boltdb": true, "anishathalye/porcupine": false, "example.com/muster@": false,
	} {
		if strings.Contains(string(text), part) != want {
			t.Errorf("%q: want %t", part, want)
		}
	}
	if err := appendNotices(new(bytes.Buffer), "example.com/bare", t.TempDir()); err == nil {
		t.Error("a module with no licence was accepted")
	}
}
