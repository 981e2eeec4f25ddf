package state

// operatorDomain uses the command codes 60 to 69.
func operatorDomain() domain { return domain{} }
