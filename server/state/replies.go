package state

import (
	"example.com/muster/internal/codec"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// verdict is the reply to a write, if a byte can hold it. The numbers are stored: only append.
type verdict byte

const (
	// seeReply leaves it to replyTable, where it may be missing.
	seeReply verdict = iota
	saidNothing
	saidTrue
	saidFalse
)

const (
	// replyRoom bounds all the replies that are kept, each of which counts replyOverhead more.
	replyRoom     = 8 << 20
	replyOverhead = 128
	maxReply      = 1 << 20
)

// reply is an encoded result, or an error.
type reply struct {
	// Ordinal is its record's.
	Ordinal uint64
	Body    []byte
	Refusal *rpc.Error
}

func (r *reply) size() int {
	if r.Refusal != nil {
		return replyOverhead + len(r.Refusal.Message)
	}
	return replyOverhead + len(r.Body)
}

type replyUsage struct{ Bytes int }

// Releases may word an error differently, so no write's fate depends on these two.
var (
	replyTable     = db.NewTable("write_replies", func(r *reply) string { return ordinalKey(r.Ordinal) }).Unsummed()
	replyRoomTable = db.NewTable("write_reply_bytes", func(*replyUsage) string { return "" }).Unsummed()
)

func usedByReplies(r db.Reader) int {
	if u := replyRoomTable.Get(r, ""); u != nil {
		return u.Bytes
	}
	return 0
}

func keepReply(tx *db.Tx, r *reply) {
	if r.size() > maxReply {
		return
	}
	replyTable.Put(tx, r)
	replyRoomTable.Put(tx, &replyUsage{usedByReplies(tx) + r.size()})
	forgetReplies(tx, 0)
}

// forgetReplies drops those below an ordinal, and then the oldest until the rest fit.
func forgetReplies(tx *db.Tx, below uint64) {
	before := usedByReplies(tx)
	used := before
	for r := first(replyTable, tx); r != nil && (r.Ordinal < below || used > replyRoom); r = first(replyTable, tx) {
		replyTable.Delete(tx, ordinalKey(r.Ordinal))
		used -= r.size()
	}
	if used != before {
		replyRoomTable.Put(tx, &replyUsage{used})
	}
}

var errReplyLost = rpc.Errorf(rpc.Forgotten, "the servers had no room to remember the result of this write")

// answer gives the encoded result of the write, or its error.
func (rec record) answer(r db.Reader) ([]byte, error) {
	switch rec.verdict {
	case saidNothing:
		return codec.Encode(&rpc.None{})
	case saidTrue, saidFalse:
		return codec.Encode(new(rec.verdict == saidTrue))
	}
	switch kept := replyTable.Get(r, ordinalKey(rec.ordinal)); {
	case kept == nil:
		return nil, errReplyLost
	case kept.Refusal != nil:
		return nil, kept.Refusal
	default:
		return kept.Body, nil
	}
}
