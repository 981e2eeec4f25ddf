package backup

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"

	"example.com/muster/internal/textenc"
)

// KeyVariable holds the keys where a file is not at hand, as in a container.
const KeyVariable = "MUSTER_BACKUP_KEY"

const (
	maxKeyFile = 64 << 10
	ageMagic   = "age-encryption.org/"
)

// ErrKey is wrapped by the error for an archive that may be sound, and that none of the keys opens.
var ErrKey = errors.New("it is encrypted")

// Keys are age identities. The first encrypts, and each decrypts. The zero Keys leave archives as they are.
type Keys struct {
	identities []age.Identity
	recipient  age.Recipient
}

// NewKey returns the text of a key file, as age-keygen would write it.
func NewKey() (string, error) {
	id, err := age.GenerateX25519Identity()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("# public key: %s\n%s\n", id.Recipient(), id), nil
}

// ReadKeyFile returns the text of a key file, however it was saved.
func ReadKeyFile(path string) (string, error) {
	// The usual error would quote it.
	if strings.Contains(path, "AGE-SECRET-KEY-") {
		return "", errors.New("that is a key, and not a file's name; put it in a file, or in " + KeyVariable)
	}
	return textenc.ReadFile(path, maxKeyFile)
}

// ParseKeys reads a key on each line that is no comment. Its errors complete a sentence about text, and never quote it.
func ParseKeys(text string) (k Keys, err error) {
	const remedy = "make one with 'agent snapshot keygen' or age-keygen"
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if strings.HasPrefix(line, "age1") {
			return Keys{}, fmt.Errorf("has a public key on line %d; verifying and restoring need the secret one, which starts with AGE-SECRET-KEY-", i+1)
		}
		ids, err := age.ParseIdentities(strings.NewReader(line))
		if err != nil {
			return Keys{}, fmt.Errorf("has no age key on line %d; %s", i+1, remedy)
		}
		k.identities = append(k.identities, ids...)
	}
	if len(k.identities) > 0 {
		switch first := k.identities[0].(type) {
		case *age.X25519Identity:
			k.recipient = first.Recipient()
		case *age.HybridIdentity:
			k.recipient = first.Recipient()
		}
	}
	if k.recipient == nil {
		return Keys{}, errors.New("holds no age key; " + remedy)
	}
	return k, nil
}

// Encrypts reports whether there is a key.
func (k Keys) Encrypts() bool { return k.recipient != nil }

// First leaves out the keys that only decrypt.
func (k Keys) First() Keys { return Keys{k.identities[:min(len(k.identities), 1)], k.recipient} }

// Seal passes to w what write writes, encrypted if there is a key.
func (k Keys) Seal(w io.Writer, write func(io.Writer) error) error {
	if !k.Encrypts() {
		return write(w)
	}
	sealed, err := age.Encrypt(w, k.recipient)
	if err != nil {
		return err
	}
	if err := write(sealed); err != nil {
		return err
	}
	return sealed.Close()
}

// Unseal returns the archive in r, which need not be encrypted.
func (k Keys) Unseal(r io.Reader) (io.Reader, error) {
	in := bufio.NewReader(r)
	if head, _ := in.Peek(len(ageMagic)); string(head) != ageMagic {
		return in, nil
	}
	if len(k.identities) == 0 {
		return nil, fmt.Errorf("%w, and no key was given", ErrKey)
	}
	plain, err := age.Decrypt(in, k.identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, fmt.Errorf("%w with another key", ErrKey)
	} else if err != nil {
		return nil, errors.New("the snapshot is damaged: its encryption header is unreadable; use another copy")
	}
	return plain, nil
}
