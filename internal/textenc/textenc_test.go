package textenc

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

func asUTF16(s string, order binary.AppendByteOrder) []byte {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = order.AppendUint16(b, unit)
	}
	return b
}

func TestDecodeGivesOneTextForEverySaving(t *testing.T) {
	for _, want := range []string{"", "a", "10.0.0.1\n", "name = \"Zoë 日本 🚀 \uFFFD\"\n\nport = 1\n"} {
		for _, newline := range []string{"\n", "\r\n", "\r"} {
			for _, mark := range []string{"", "\uFEFF"} {
				saved := mark + strings.ReplaceAll(want, "\n", newline)
				for _, b := range [][]byte{[]byte(saved), asUTF16(saved, binary.LittleEndian), asUTF16(saved, binary.BigEndian)} {
					if got, err := Decode(b); err != nil || got != want {
						t.Errorf("Decode(%q) = %q, %v; want %q", b, got, err, want)
					}
				}
			}
		}
	}
}

func TestDecodeRefusesWhatIsNotText(t *testing.T) {
	for input, want := range map[string]string{
		"one\r\ncaf\xE9":            "line 2: found a byte that is not valid UTF-8",
		"a long line\n\n\x00":       "line 3: found a NUL byte",
		"\xFF\xFEa\x00b":            "cut short",
		"\xFF\xFE\x3D\xD8":          "cut short",
		"\xFF\xFE\x3D\xD8a\x00":     "not valid UTF-16",
		"\xFF\xFE\x00\x00a\x00\x00": "UTF-32",
	} {
		if _, err := Decode([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Decode(%q) = %v; want %q", input, err, want)
		}
	}
}

func TestReadFileLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path, []byte("ab\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadFile(path, 4); err != nil || got != "ab\n" {
		t.Errorf("at the limit: %q, %v", got, err)
	}
	if _, err := ReadFile(path, 3); !errors.Is(err, ErrTooLarge) || !strings.Contains(err.Error(), path) {
		t.Errorf("over the limit: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("a\r\nb"))
	f.Add(asUTF16("\uFEFFa🚀", binary.BigEndian))
	f.Fuzz(func(t *testing.T, b []byte) {
		got, err := Decode(b)
		if err != nil {
			return
		}
		if again, err := Decode([]byte(got)); err != nil || again != got || !utf8.ValidString(got) || strings.ContainsAny(got, "\r\x00") {
			t.Errorf("%q is not clean: a second pass gives %q, %v", got, again, err)
		}
	})
}
