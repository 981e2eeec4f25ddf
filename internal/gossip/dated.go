package gossip

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"example.com/muster/internal/attest"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// DateSuffix names the file beside a server's keyring that says when that last changed.
const DateSuffix = ".date"

// keysDate lets two servers whose keys differ tell which has missed a rotation. A ring that was never rotated has the zero time.
type keysDate struct {
	Digest  rpc.Digest
	Changed time.Time
}

// StartDating reads the date of a server's ring. first is the key that it would start from with nothing saved,
// and chosen says that the operator gave that key.
func (g *GrantedKeys) StartDating(first []byte, chosen bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.first, g.chosen, g.date = first, chosen, readDate(g.dir, g.file)
	keys := g.Ring.GetKeys()
	date := keysDate{Digest: attest.KeysDigest(keys)}
	if date.Digest == g.date.Digest {
		return
	}
	// An earlier encrypt setting may have left its key here.
	if origin, _ := g.dir.ReadFile(g.file + OriginSuffix); !g.onlyFirst(keys) && (len(keys) != 1 || !bytes.Equal(origin, originOf(keys[0]))) {
		// When it changed is not known, only that it did.
		date.Changed = g.date.Changed.Add(time.Second)
	}
	// A date that is lost is made up again at the next start.
	_ = g.setDate(date)
}

func (g *GrantedKeys) onlyFirst(keys [][]byte) bool {
	return len(keys) == 1 && bytes.Equal(keys[0], g.first)
}

func readDate(dir *datadir.Dir, file string) (date keysDate) {
	if data, err := dir.ReadFile(file + DateSuffix); err != nil || json.Unmarshal(data, &date) != nil {
		return keysDate{}
	}
	return date
}

// Rotated reports whether file holds a ring that is known to have been rotated.
func Rotated(dir *datadir.Dir, file string) bool {
	keys, _ := readKeys(dir, file)
	date := readDate(dir, file)
	return len(keys) > 0 && date.Digest == attest.KeysDigest(keys) && !date.Changed.IsZero()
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

// Footing is how a server stands to another whose keys differ.
type Footing int

// Each takes what the one before does, and more.
const (
	// Senior takes a rotation that it has missed.
	Senior Footing = iota
	// Equal takes its own first key in place of one that an earlier config left.
	Equal
	// Founder is for a server with no cluster. It gives up a key that an earlier config left, for any other.
	Founder
	// Outsider is for a server whose peer is settled while it is not. It gives up a key that nobody chose or rotated to.
	Outsider
	// Newcomer is an Outsider with no cluster. It gives up any keys.
	Newcomer
)

// Consider replaces the keys with another server's, if the footing or their date calls for it. g may be nil.
func (g *GrantedKeys) Consider(theirs calls.DatedKeys, footing Footing) error {
	if g == nil || len(theirs.Keys) == 0 {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	mine := g.dated().Changed
	leftOver := !g.onlyFirst(g.Ring.GetKeys()) && (footing == Founder || (footing == Equal && g.onlyFirst(theirs.Keys)))
	unclaimed := mine.IsZero() && !g.chosen && (footing == Outsider || leftOver)
	if footing != Newcomer && !unclaimed && !theirs.Changed.After(mine) {
		return nil
	}
	return errors.Join(g.replace(theirs.Keys), g.setDate(keysDate{attest.KeysDigest(theirs.Keys), theirs.Changed}))
}
