package consensus

import (
	"io"
	"time"
)

// A host that loses power in the middle of a snapshot closes nothing. Raft reads one on its main loop with no deadline, so that
// the follower could not vote, and sends one with a deadline of 40 s for each megabyte. These readers hang up once no bytes move.

// drainWait is how long a write may block. The kernel wakes a writer only when a third of its buffer of several megabytes has
// drained, which takes about a minute at the lowest rate that raft allows.
const drainWait = 2 * time.Minute

// arriving is a snapshot from the leader. The time in its reads counts.
type arriving struct {
	io.Reader
	node *Node
	from string
}

func (a arriving) Read(p []byte) (int, error) {
	defer a.node.hangUpAfter(2*a.node.timeout(), a.from).Stop()
	return a.Reader.Read(p)
}

// departing is a snapshot for a follower. The time between its reads counts, which is spent in sending.
type departing struct {
	io.Reader
	node    *Node
	to      string
	sending *time.Timer
}

func (d *departing) Read(p []byte) (int, error) {
	d.stop()
	n, err := d.Reader.Read(p)
	if err == nil {
		d.sending = d.node.hangUpAfter(drainWait, d.to)
	}
	return n, err
}

func (d *departing) stop() {
	if d.sending != nil {
		d.sending.Stop()
	}
}

func (n *Node) hangUpAfter(wait time.Duration, peer string) *time.Timer {
	return time.AfterFunc(wait, func() {
		if n.opts.Trial.Has(GuardTransfer) {
			n.opts.Logger.Warn("giving up on a snapshot that has stopped moving", "peer", peer, "after", wait)
			n.streams.hangUp(peer)
		}
	})
}
