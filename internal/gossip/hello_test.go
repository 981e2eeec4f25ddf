package gossip

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"
)

func testKey(letter string) []byte { return bytes.Repeat([]byte(letter), 32) }

// testKeys makes a ring with a key for each letter, the primary first.
func testKeys(letters string) Keys {
	keys := Keys{VerifyIncoming: true, VerifyOutgoing: true}
	var all [][]byte
	for _, letter := range letters {
		all = append(all, testKey(string(letter)))
	}
	if len(all) > 0 {
		keys.Ring, _ = memberlist.NewKeyring(all, all[0])
	}
	return keys
}

func TestHelloWithEachCombinationOfKeys(t *testing.T) {
	t.Parallel()
	staged := func(incoming, outgoing bool) Keys { return Keys{testKeys("a").Ring, incoming, outgoing} }
	for name, tc := range map[string]struct {
		caller, called Keys
		want           string
	}{
		"neither has one":            {testKeys(""), testKeys(""), ""},
		"the same":                   {testKeys("a"), testKeys("a"), ""},
		"amid a rotation":            {testKeys("ab"), testKeys("ba"), ""},
		"turning it on, first step":  {staged(false, false), testKeys(""), ""},
		"turning it on, second step": {staged(false, false), staged(false, true), ""},
		"turning it on, last step":   {staged(true, true), staged(false, true), ""},
		"different":                  {testKeys("a"), testKeys("b"), "a different gossip key"},
		"readable one way":           {testKeys("a"), testKeys("ba"), "a different gossip key"},
		"only the caller":            {testKeys("a"), testKeys(""), "this agent encrypts"},
		"only the called":            {testKeys(""), testKeys("a"), "this agent has no key"},
		"the caller skipped a step":  {staged(false, false), testKeys("a"), "refuses the plain text"},
		"the called skipped a step":  {testKeys("a"), staged(false, false), "encrypt_verify_outgoing off"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			caller, called := startPool(t, "a", func(o *Options) { o.Keys = tc.caller }), startPool(t, "b", func(o *Options) { o.Keys = tc.called })
			f := caller.Join(t.Context(), called.Self().Addr, "").Fault
			if tc.want == "" && f == nil {
				awaitMembers(t, 2, caller, called)
			} else if f == nil || tc.want == "" || f.Code != "key_mismatch" || !strings.Contains(f.Detail, tc.want) || caller.Size()+called.Size() != 2 {
				t.Errorf("got %v, want %q", f, tc.want)
			}
		})
	}
}

func TestHelloRefusesALongMessageUnread(t *testing.T) {
	if err := readMessage(strings.NewReader(preamble+"\x00\xff\xff"), Keys{}, &question{}); !errors.Is(err, errTooLong) {
		t.Errorf("reading: %v", err)
	}
	if err := writeMessage(&bytes.Buffer{}, Keys{}, &question{OnlyCluster: strings.Repeat("x", 1<<16)}); !errors.Is(err, errTooLong) {
		t.Errorf("writing: %v", err)
	}
}

func FuzzReadMessage(f *testing.F) {
	keys, me := testKeys("a"), card{Member: testOptions("a").Self, Fence: "one", Anchored: true}
	for _, with := range []Keys{{}, keys} {
		var q, a bytes.Buffer
		_ = writeMessage(&q, with, &question{Purpose: toJoin, From: me})
		_ = writeMessage(&a, with, &answer{From: me, Refusal: clusterFault(me, me), CallBack: &CallBack{UDP: "no"}})
		f.Add(q.Bytes())
		f.Add(a.Bytes())
	}
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var q, again question
		if readMessage(bytes.NewReader(data), keys, &q) == nil && data[len(preamble)] != formSealed {
			t.Fatal("an agent with a key took a message that was not sealed")
		}
		_ = readMessage(bytes.NewReader(data), Keys{}, &answer{})
		if q = (question{}); readMessage(bytes.NewReader(data), Keys{}, &q) != nil {
			return
		}
		_, _ = judge(me, q.From), cloneFault(q.From, me.Member)
		var wire bytes.Buffer
		if writeMessage(&wire, keys, &q) == nil && (readMessage(&wire, keys, &again) != nil || !reflect.DeepEqual(q, again)) {
			t.Fatalf("%+v came back as %+v", q, again)
		}
	})
}
