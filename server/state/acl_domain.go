package state

// aclDomain uses the command codes 40 to 59.
func aclDomain() domain { return domain{} }
