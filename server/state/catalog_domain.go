package state

// catalogDomain uses the command codes 20 to 39.
func catalogDomain() domain { return domain{} }
