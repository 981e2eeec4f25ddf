package main

import (
	"archive/zip"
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
