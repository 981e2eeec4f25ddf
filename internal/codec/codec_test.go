package codec

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type sample struct {
	Text   string
	Data   []byte
	Number uint64
	Signed int64
	Ratio  float64
	When   time.Time
	Tags   []string
	Meta   map[string]string
	Hidden string `json:"-"`
}

func example() sample {
	return sample{
		Text: strings.Repeat("x", 70000), Data: make([]byte, 300), Number: math.MaxUint64, Signed: -40000, Ratio: 0.5,
		When: time.Unix(1700000000, 5).UTC(), Tags: make([]string, 20), Meta: map[string]string{"a": "1", "b": "2", "c": "3"}, Hidden: "kept",
	}
}

func TestARoundTripKeepsEverythingAndIsRepeatable(t *testing.T) {
	in := example()
	first, err := Encode(&in)
	if err != nil {
		t.Fatal(err)
	}
	for range 20 {
		if again, _ := Encode(&in); !bytes.Equal(first, again) {
			t.Fatal("equal values gave different bytes")
		}
	}
	// The struct, nine names and values, twenty tags and three pairs.
	if got, want := Values(first), 1+18+20+6; got != want {
		t.Errorf("Values = %d, want %d", got, want)
	}
	var out sample
	if err := Decode(first, &out); err != nil {
		t.Fatal(err)
	}
	clear(first)
	if diff := cmp.Diff(in, out); diff != "" {
		t.Error(diff)
	}
}

func TestFieldsOfAnotherReleaseAreSkipped(t *testing.T) {
	in := example()
	data, _ := Encode(&in)
	var older struct {
		Signed int64
		Absent bool
	}
	if err := Decode(data, &older); err != nil || older.Signed != in.Signed || older.Absent {
		t.Errorf("got %+v, %v", older, err)
	}
}

func TestDeepNestingInAnUnknownFieldIsRefused(t *testing.T) {
	data := append([]byte("\x81\xa1?"), bytes.Repeat([]byte{0x91}, 1<<20)...)
	if err := Decode(data, new(sample)); err == nil || !strings.Contains(err.Error(), "depth") {
		t.Errorf("got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	seed, _ := Encode(&sample{Text: "a", Tags: []string{"b"}, Meta: map[string]string{"c": "d"}})
	f.Add(seed)
	f.Add([]byte("\x81\xa4Tags\xdd\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var s sample
		n := Values(data)
		if Decode(data, &s) == nil && len(s.Tags)+len(s.Meta) > n {
			t.Fatalf("%d values decoded to %d items", n, len(s.Tags)+len(s.Meta))
		}
	})
}
