package dispatch

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"

	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/piece"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

type pair struct{ Key, Value string }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// receive follows the steps that a caller who has these pieces is sent.
func receive(t *testing.T, c *content, have rpc.Digest, base [][]byte) (pieces [][]byte, sent int) {
	var resp rpc.Response
	if err := New(Options{}).attachList(&rpc.Request{Have: have}, &resp, c, rpc.Pieces); err != nil {
		t.Fatal(err)
	}
	defer resp.Discard()
	err := resp.Parts.Each(t.Context(), func(part []byte) error {
		sent += len(part)
		for s, err := range piece.Steps(part) {
			if err != nil {
				return err
			}
			if pieces = append(pieces, base[s.From:s.From+s.Count]...); s.Rows > 0 {
				pieces = append(pieces, s.Data)
			}
		}
		return nil
	})
	if err != nil || sent != resp.Parts.Size {
		t.Fatalf("%d of %d bytes, %v", sent, resp.Parts.Size, err)
	}
	return pieces, sent
}

func TestAnAmendedListEqualsAFreshOneAndSoDoesItsPatch(t *testing.T) {
	for seed := range uint64(6) {
		rng, rows, span := rand.New(rand.NewPCG(seed, 0)), map[string]pair{}, []int{300, 3000}[seed%2]
		random := func() pair {
			return pair{fmt.Sprintf("%05d", rng.IntN(span)), strings.Repeat("v", rng.IntN(400)*(1+rng.IntN(100)/99*50))}
		}
		sorted := func() []pair {
			return slices.SortedFunc(maps.Values(rows), func(a, b pair) int { return strings.Compare(a.Key, b.Key) })
		}
		for range span / 2 {
			p := random()
			rows[p.Key] = p
		}
		last := must(listContent(nil, sorted()))
		held, _ := receive(t, last, rpc.Digest{}, nil)
		heldAt := last.digest
		for step := range 150 {
			changed := map[string]state.Change[pair]{}
			for range 1 + rng.IntN(1+step%20) {
				p := random()
				if rng.IntN(10) == 0 {
					p.Key = []string{"", "99999"}[rng.IntN(2)]
				}
				if changed[p.Key], rows[p.Key] = (state.Change[pair]{Key: p.Key, Row: p, Gone: rng.IntN(2) == 0}), p; changed[p.Key].Gone {
					delete(rows, p.Key)
				}
			}
			changes := slices.SortedFunc(maps.Values(changed), func(a, b state.Change[pair]) int { return strings.Compare(a.Key, b.Key) })
			next, fresh := must(amend(nil, last, func(p pair) string { return p.Key }, changes)), must(listContent(nil, sorted()))
			if next.digest != fresh.digest || !slices.Equal(next.manifest, fresh.manifest) {
				t.Fatalf("seed %d, step %d: the amended list differs", seed, step)
			}
			// The caller is now and then several versions behind, or too many.
			if next.succeed(last); rng.IntN(5) == 0 {
				held, _ = receive(t, next, heldAt, held)
				heldAt = next.digest
				if got := append(piece.AppendListHead(nil, next.rows), bytes.Join(held, nil)...); !bytes.Equal(got, must(codec.Encode(new(sorted())))) {
					t.Fatalf("seed %d, step %d: the patched list differs", seed, step)
				}
			}
			last = next
		}
	}
}

func TestOneChangeCostsTheSameInAListOfAnyLength(t *testing.T) {
	for _, length := range []int{1000, 100_000} {
		rows := make([]pair, length)
		for i := range rows {
			rows[i] = pair{fmt.Sprintf("%06d", i), strings.Repeat("v", 256)}
		}
		last, m, bytes := must(listContent(nil, rows)), &meter{ctx: t.Context(), limit: largeSteps}, 0
		held, _ := receive(t, last, rpc.Digest{}, nil)
		const changes = 50
		for i := range changes {
			p := pair{rows[i*length/changes].Key, "new"}
			next := must(amend(m, last, func(p pair) string { return p.Key }, []state.Change[pair]{{Key: p.Key, Row: p}}))
			next.succeed(last)
			pieces, sent := receive(t, next, last.digest, held)
			last, held, bytes = next, pieces, bytes+sent
		}
		if most := changes * 3 * piece.Typical; bytes > most || m.spent > most/bytesPerStep {
			t.Errorf("%d changes to %d rows sent %d bytes in %d steps", changes, length, bytes, m.spent)
		}
	}
}

func TestAListOfAnySizeReachesAnyCallerWholeAndALongOneIsKeptCheaply(t *testing.T) {
	for _, length := range []int{10, 40, 200, 400} {
		rows := make([]pair, length)
		for i := range rows {
			rows[i] = pair{fmt.Sprintf("%06d", i), strings.Repeat("v", 256)}
		}
		c, want := must(listContent(nil, rows)), must(codec.Encode(&rows))
		if len(want) >= longList && c.weight() > len(want)/rowShare {
			t.Errorf("a list of %d bytes weighs %d", len(want), c.weight())
		}
		if len(want) <= rpc.PartSize && c.digest != rpc.DigestOf(want) {
			t.Errorf("a list of %d bytes has another digest than its body", len(want))
		}
		for _, form := range []rpc.Form{rpc.Whole, rpc.Bytes, rpc.Whole} {
			var resp rpc.Response
			err := New(Options{}).attach(t.Context(), &rpc.Request{Accepts: form}, &resp, c)
			if err == nil && form != rpc.Whole {
				err = resp.Gather(t.Context())
			}
			if err != nil || !bytes.Equal(resp.Body, want) {
				t.Errorf("of %d bytes, form %d gave %d, %v", len(want), form, len(resp.Body), err)
			}
			// The next caller finds no encoding left over.
			runtime.GC()
		}
	}
}

// countedChunk counts how often it is looked at.
type countedChunk struct {
	chunk
	looks *int
}

func (c countedChunk) describe() *chunkInfo {
	*c.looks++
	return c.chunk.describe()
}

func TestAnnouncingAListLooksAtNoneOfItsPieces(t *testing.T) {
	c, looks := must(listContent(nil, slices.Repeat([]pair{{"key", strings.Repeat("v", 256)}}, 1000))), 0
	for i, p := range c.pieces {
		c.pieces[i] = countedChunk{p, &looks}
	}
	for _, form := range []rpc.Form{rpc.Bytes, rpc.Pieces} {
		var resp rpc.Response
		if err := New(Options{}).attach(t.Context(), &rpc.Request{Accepts: form}, &resp, c); err != nil || looks > 0 || resp.Parts.Size < 256_000 {
			t.Fatalf("form %d: %d looks, %v", form, looks, err)
		}
		resp.Discard()
	}
}

func TestTheOutboxIsSharedAndBounded(t *testing.T) {
	o := newOutbox()
	var releases []func()
	// fill counts the replies that an agent gets before it is refused, up to 100.
	fill := func(agent byte, same *content, weight int, write bool) (n int) {
		for ; n < 100; n++ {
			release, err := o.hold(&rpc.Request{Write: write, From: rpc.Origin{Addr: netip.AddrFrom4([4]byte{127, 0, 0, agent})}}, same, weight)
			if rpc.Shed(err) {
				break
			}
			releases = append(releases, release)
		}
		return n
	}
	const large = outboxBudget / 8
	got := []int{fill(1, new(content), large, false), fill(1, nil, large, false), fill(2, nil, large, false), fill(3, nil, large, false), fill(3, nil, modestReply, false), fill(3, nil, large, true)}
	if want := []int{100, 3, 4, 0, modestReserve / modestReply, 100}; !slices.Equal(got, want) {
		t.Errorf("got %v replies, want %v", got, want)
	}
	for _, release := range releases {
		release()
	}
	if o.total != 0 || len(o.byAgent)+len(o.shared) != 0 || fill(1, nil, 2*outboxBudget, false) != 1 {
		t.Errorf("%d bytes are left, or one huge reply does not go alone", o.total)
	}
}

func TestATallyKeepsTheHeaviestAndTheTotal(t *testing.T) {
	var calls tally[int]
	for i := range 50_000 {
		calls.add(i+1, model.Cost{Calls: 1})
		calls.add(0, model.Cost{Calls: 1})
	}
	top := model.Ranked(calls.appendTo(nil, func(i int) string { return fmt.Sprint(i) }), 1)
	if len(calls.costs) > maxConsumers || top[0].Name != "0" || top[0].Calls != 50_000 || top[1].Calls != 50_000 {
		t.Errorf("%d are kept, and the top is %+v", len(calls.costs), top)
	}
}
