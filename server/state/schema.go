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

// Schema lists the commands, and the type of each table's rows by its name.
func Schema() (commands []CommandInfo, tables map[string]reflect.Type) {
	tables = map[string]reflect.Type{}
	for _, d := range domains() {
		for _, c := range d.commands {
			commands = append(commands, c.describe())
		}
		for _, t := range d.tables {
			name, row := t.Describe()
			tables[name] = row
		}
	}
	return commands, tables
}
