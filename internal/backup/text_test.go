package backup

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func FuzzParse(f *testing.F) {
	for text, want := range map[string]string{
		"s3://bucket": "s3://bucket", "S3://bucket/a b/c//": "s3://bucket/a b/c",
		"": "", "s3://": "", "s3:///prod": "", "s3://id:secret@bucket/prod": "", "s3://bucket/a//b": "", "s3://bucket/../b": "",
		"s3://bucket/prod?region=x": "", "gs://bucket/prod": "", "s3://bucket/a\nb": "",
	} {
		f.Add(text)
		if at, err := Parse(text); (err != nil) != (want == "") || (err == nil && at.String() != want) {
			f.Errorf("%q gave %v, %v", text, at, err)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		if at, err := Parse(text); err == nil && at.Bucket != "" {
			if again, err := Parse(at.String()); err != nil || again != at {
				t.Errorf("%q gave %+v, and that %+v, %v", text, at, again, err)
			}
		}
	})
}

func TestANameSaysWhatItWasMadeOf(t *testing.T) {
	a, ok := Describe(Object{Name: Name(12, time.Now(), 1<<53, 0xab, true)})
	if !ok || a.Serial != 12 || a.Index != 1<<53 || a.CRC != 0xab || !a.Encrypted() {
		t.Errorf("got %+v", a)
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	key, _ := NewKey()
	keys, _ := ParseKeys(key)
	var sealed bytes.Buffer
	err := keys.Seal(&sealed, func(w io.Writer) error {
		_, err := io.WriteString(w, "every token")
		return err
	})
	if err != nil || strings.Contains(sealed.String(), "token") {
		t.Fatalf("sealed %q, %v", &sealed, err)
	}
	crlf := strings.ReplaceAll(key, "\n", " \r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, saved := range []string{strings.TrimSpace(key), "\ufeff" + crlf, utf16} {
		path := filepath.Join(t.TempDir(), "key")
		writeErr := os.WriteFile(path, []byte(saved), 0o600)
		text, readErr := ReadKeyFile(path)
		keys, parseErr := ParseKeys(text)
		plain, err := keys.Unseal(bytes.NewReader(sealed.Bytes()))
		if err := errors.Join(writeErr, readErr, parseErr, err); err != nil {
			t.Fatal(err)
		}
		if got, _ := io.ReadAll(plain); string(got) != "every token" {
			t.Errorf("read %q", got)
		}
	}
}

func TestErrorsAboutKeysDoNotQuoteThem(t *testing.T) {
	key, _ := NewKey()
	secret := strings.Fields(key)[4]
	_, asPath := ReadKeyFile(secret)
	_, cut := ParseKeys(key[:len(key)-3])
	_, public := ParseKeys(strings.Fields(key)[3])
	_, none := ParseKeys("# nothing\n")
	for want, err := range map[string]error{"not a file's name": asPath, "line 2": cut, "public key": public, "holds no age key": none} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret[20:30]) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}
