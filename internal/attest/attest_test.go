package attest

import (
	"bytes"
	"testing"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/pki"
)

func FuzzOnlyTheSignedStatementVerifies(f *testing.F) {
	key, _, _ := pki.NewKey()
	signed, _, err := Sign(calls.AttestStatement{Node: "web", Nonce: []byte("nonce")}, key)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(signed.Statement)
	f.Add(bytes.Replace(signed.Statement, []byte("web"), []byte("db1"), 1))
	f.Fuzz(func(t *testing.T, statement []byte) {
		if _, err := Verify(calls.AttestRequest{Statement: statement, Signature: signed.Signature}); (err == nil) != bytes.Equal(statement, signed.Statement) {
			t.Errorf("%q: %v", statement, err)
		}
	})
}

func TestKeyringsDifferByTheirPrimaryAndNotByOrder(t *testing.T) {
	a, b, c := []byte("a"), []byte("b"), []byte("c")
	if digest := KeysDigest([][]byte{a, b, c}); digest != KeysDigest([][]byte{a, c, b}) || digest == KeysDigest([][]byte{b, a, c}) || digest == KeysDigest([][]byte{a, b}) {
		t.Error("the digest is wrong")
	}
}
