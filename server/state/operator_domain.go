package state

import (
	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// operatorDomain uses the command codes 60 to 69.
func operatorDomain() domain {
	return domain{tables: []db.AnyTable{autopilotConfig, levelTable}, commands: []anyCommand{AutopilotSet, levelRaise}}
}

// autopilotConfig has one row once an operator has set it, and none before.
var autopilotConfig = db.NewTable("autopilot", func(*model.AutopilotConfig) string { return "" })

// AutopilotConfig returns what an operator has set, or nil.
func AutopilotConfig(r db.Reader) *model.AutopilotConfig { return autopilotConfig.Get(r, "") }

// AutopilotSet stores the settings, and reports false if a check-and-set failed.
var AutopilotSet = newCommand(60, capability.V1, func(tx *db.Tx, q calls.AutopilotRequest) (bool, error) {
	old := model.RaftIndex{CreateIndex: tx.Index()}
	if row := AutopilotConfig(tx); row != nil {
		old = row.RaftIndex
	}
	if q.CAS && q.Config.ModifyIndex != old.ModifyIndex {
		return false, nil
	}
	q.Config.RaftIndex = model.RaftIndex{CreateIndex: old.CreateIndex, ModifyIndex: tx.Index()}
	autopilotConfig.Put(tx, &q.Config)
	return true, nil
})
