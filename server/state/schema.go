package state

import (
	"reflect"

	"example.com/muster/internal/capability"
)

// CommandInfo describes a raft command, for audits.
type CommandInfo struct {
	Code     byte
	Since    capability.Level
	Argument reflect.Type
}

// TableSchema describes a table, for audits.
type TableSchema struct {
	Name  string
	Since capability.Level
	Row   reflect.Type
}

// Schema lists the commands and the tables. No table is older than the oldest command of its domain.
func Schema() (commands []CommandInfo, tables []TableSchema) {
	for _, d := range domains() {
		since := capability.Current
		for _, c := range d.commands {
			commands, since = append(commands, c.describe()), min(since, c.describe().Since)
		}
		for _, t := range d.tables {
			name, row := t.Describe()
			tables = append(tables, TableSchema{name, since, row})
		}
	}
	return commands, tables
}
