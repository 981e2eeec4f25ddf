package calls

// Resendable reports whether a write gets an ID, and is sent again if its answer is lost. Its handler must end with
// the command that server/state/receipts.go gives for it, or be Repeatable.
//
// The other writes act outside the state, or return a secret that the state must not hold.
func Resendable(method string) bool {
	switch method {
	case KVApply.Name(), TxnApply.Name(), SessionCreate.Name(), CatalogRegister.Name(), CatalogDeregister.Name(),
		QuerySet.Name(), QueryDelete.Name(), AutopilotSet.Name(), JoinTokenDelete.Name(), AdmissionRevoke.Name(),
		ACLBootstrap.Name(), ACLTokenSet.Name(), ACLTokenClone.Name(), ACLTokenDelete.Name(), ACLLogin.Name(), ACLLogout.Name(),
		ACLPolicySet.Name(), ACLPolicyDelete.Name(), ACLRoleSet.Name(), ACLRoleDelete.Name(),
		ACLAuthMethodSet.Name(), ACLAuthMethodDelete.Name(), ACLBindingRuleSet.Name(), ACLBindingRuleDelete.Name():
		return true
	}
	return Repeatable(method)
}

// Repeatable reports whether an answer that a write gets without a command is true whatever became of its other copies.
func Repeatable(method string) bool {
	switch method {
	case SessionRenew.Name(), SessionDestroy.Name(), CoordinateUpdate.Name(), AutoEncryptSign.Name():
		return true
	}
	return false
}

// Leaderless reports whether any server answers a read itself, whatever its consistency.
func Leaderless(method string) bool {
	return method == StatusLeader.Name() || method == StatusPeers.Name() || method == RaftConfiguration.Name()
}

// Bound reports whether a read belongs to a transfer that only one server has, which is therefore worth waiting for.
func Bound(method string) bool {
	return method == SnapshotSave.Name() || method == SnapshotFetch.Name() || method == SnapshotClose.Name()
}
