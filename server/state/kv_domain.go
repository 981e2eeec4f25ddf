package state

// kvDomain uses the command codes 1 to 19.
func kvDomain() domain { return domain{} }
