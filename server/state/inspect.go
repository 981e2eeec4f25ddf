package state

import (
	"io"

	"example.com/muster/server/internal/db"
)

// TableInfo summarises one table of a snapshot.
type TableInfo = db.TableInfo

// Inspect reads a snapshot's state through, and lists its tables that have rows.
func Inspect(r io.Reader) ([]TableInfo, error) {
	_, tables, err := db.Inspect(r)
	return tables, err
}
