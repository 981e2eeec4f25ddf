// Package formation lets fresh servers agree on exactly one cluster.
//
// A proposer draws up a plan: a random ID and every live server that it sees.
// It probes them, and if all are ready it asks each for a pledge. A plan is
// committed exactly when every member has said yes, and dead once any has said
// no. A server holds one pledge at a time and pledges never expire, so two
// committed plans share no member. Any pledged member can learn the outcome by
// asking the others. Silence decides nothing.
//
// A no must be final, and a list of refused plans would grow without bound.
// Instead each server keeps one counter, its round. A plan records the round
// that each member gave to the probe, and a server pledges only to a plan of
// its present round. To refuse a plan for good, it moves to the next round.
//
// A member that dies for good while a plan is open can be forced to leave. Its
// last words may still be in flight, so each remaining member first promises,
// durably, not to commit on them. The plan is dead once all have promised. If
// one has already committed, the others follow it instead.
//
// Groups that never meet can be kept to one cluster only by something outside
// them. If the servers name such a witness, a proposer claims it for the plan
// between the probe and the first pledge.
//
// [Machine] is the protocol, with no I/O and no clock. [Runner] drives it.
//
// It is not meant for outside programs.
package formation
