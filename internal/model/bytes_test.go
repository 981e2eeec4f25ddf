package model_test

import (
	"bytes"
	"math"
	"testing"

	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
)

func TestLargeValueDecodesInOnePiece(t *testing.T) {
	value := bytes.Repeat([]byte{7}, model.DefaultKVMaxValueSize)
	encoded, err := codec.Encode(&model.KVOp{Value: value})
	if err != nil {
		t.Fatal(err)
	}
	var op model.KVOp
	allocations := math.Inf(1)
	// The decoder comes from a pool, which may be empty.
	for range 10 {
		allocations = min(allocations, testing.AllocsPerRun(1, func() {
			op = model.KVOp{}
			err = codec.Decode(encoded, &op)
		}))
	}
	clear(encoded)
	if err != nil || !bytes.Equal(op.Value, value) || allocations > 50 {
		t.Errorf("got %d bytes in %v allocations: %v", len(op.Value), allocations, err)
	}
}
