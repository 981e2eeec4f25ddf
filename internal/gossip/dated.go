package gossip

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"example.com/muster/internal/attest"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// DateSuffix names the file beside a server's keyring that says when that last changed.
const DateSuffix = ".date"

// keysDate lets two servers whose keys differ tell which has missed a rotation. A ring that the config gave has the zero time.
type keysDate struct {
	Digest  rpc.Digest
	Changed time.Time
}

// StartDating reads the date of a server's ring. seed is the key that its config gives.
func (g *GrantedKeys) StartDating(seed []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	keys := g.Ring.GetKeys()
	if data, err := g.dir.ReadFile(g.file + DateSuffix); err != nil || json.Unmarshal(data, &g.date) != nil {
		g.date = keysDate{}
	}
	switch digest, seeded := attest.KeysDigest(keys), len(keys) == 1 && bytes.Equal(keys[0], seed); {
	case seeded && digest != g.date.Digest:
		g.date = keysDate{Digest: digest}
	case !seeded && (digest != g.date.Digest || g.date.Changed.IsZero()):
		// When it changed is not known, only that it did.
		g.date = keysDate{digest, g.date.Changed.Add(time.Second)}
	}
}

// Dated returns the keys and when they last changed. g may be nil.
func (g *GrantedKeys) Dated() calls.DatedKeys {
	if g == nil {
		return calls.DatedKeys{}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.dated()
}

func (g *GrantedKeys) dated() calls.DatedKeys {
	keys := append([][]byte(nil), g.Ring.GetKeys()...)
	if digest := attest.KeysDigest(keys); digest != g.date.Digest {
		now := time.Now().UTC()
		if !now.After(g.date.Changed) {
			now = g.date.Changed.Add(time.Second)
		}
		// A date that is lost is made up at the next start.
		_ = g.setDate(keysDate{digest, now})
	}
	return calls.DatedKeys{Keys: keys, Changed: g.date.Changed}
}

func (g *GrantedKeys) setDate(date keysDate) error {
	g.date = date
	data, err := json.Marshal(date)
	return errors.Join(err, g.dir.WriteFile(g.file+DateSuffix, data))
}

// KeepDating notices the changes that serf makes, which it announces to nobody.
func (g *GrantedKeys) KeepDating(ctx context.Context) error {
	for notify.Sleep(ctx, 500*time.Millisecond, nil) {
		g.Dated()
	}
	g.Dated()
	return nil
}

// TakeIfLater replaces the keys with another server's, if those changed later or if yield is set. g may be nil.
func (g *GrantedKeys) TakeIfLater(theirs calls.DatedKeys, yield bool) error {
	if g == nil || len(theirs.Keys) == 0 {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !yield && !theirs.Changed.After(g.dated().Changed) {
		return nil
	}
	return errors.Join(g.replace(theirs.Keys), g.setDate(keysDate{attest.KeysDigest(theirs.Keys), theirs.Changed}))
}
