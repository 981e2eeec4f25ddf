package dispatch

// OnBehalfOf returns a copy of c that has another token's permissions, for a call that runs with a stored token.
// What the copy hides is not reported to the caller.
func (d *Dispatcher) OnBehalfOf(c *Context, token string) (*Context, error) {
	other := *c
	other.Options.Token = token
	var err error
	other.Authz, err = d.opts.Authorize(c.View, token)
	return &other, err
}
