package db

import (
	"bytes"
	"testing"
	"time"
)

func TestAMarkedTableMarksChangesAndNotRestores(t *testing.T) {
	marks := 0
	table := NewTable("marked", func(s *string) string { return *s }).Marking(func(*Tx) { marks++ })
	store := New(table)
	tx := store.Begin()
	_ = tx.Step(1, time.Time{}, func() error {
		table.Put(tx, new("a"))
		table.Put(tx, new("b"))
		table.Delete(tx, "b")
		table.Delete(tx, "absent")
		return nil
	})
	tx.Commit()
	var snapshot bytes.Buffer
	if err := store.View().Dump(&snapshot); err != nil {
		t.Fatal(err)
	}
	if _, _, err := New(table).Stage(&snapshot, func(Reader) error { return nil }); err != nil || marks != 3 {
		t.Errorf("%d marks, want 3: %v", marks, err)
	}
}
