package kvcmd

import (
	"strings"
	"testing"
	"unicode/utf16"
)

const kvSampleExport = "[\n\t{\"key\": \"é/a\", \"flags\": 18446744073709551615, \"value\": \"b2xk\"},\n" +
	"\t{\"key\": \"b\", \"value\": null, \"namespace\": \"default\"},\n\t{\"key\": \"é/a\", \"flags\": 18446744073709551615, \"value\": \"bmV3\"}\n]\n"

func TestKVExportReadsAsWindowsSavesIt(t *testing.T) {
	crlf := strings.ReplaceAll(kvSampleExport, "\n", "\r\n")
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(crlf)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, data := range map[string]string{"clean": kvSampleExport, "BOM and CRLF": "\xef\xbb\xbf" + crlf, "UTF-16": string(wide)} {
		got, err := kvParseExport([]byte(data))
		if err != nil || len(got) != 2 || got[0].Key != "é/a" || got[0].Flags != 1<<64-1 || string(got[0].Value) != "new" {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestKVExportFaultsAreNamed(t *testing.T) {
	const first = "[\n{\"key\":\"a\"},\n"
	for data, want := range map[string]string{
		``:                                     "not a JSON array",
		`{"key":"a"}`:                          "not a JSON array",
		`[{"key":"a"}`:                         "cut off",
		`[] []`:                                "goes on",
		first + `{"key":"b","value":"text!"}]`: `entry 2, at line 3: the value of "b" is not base 64`,
		first + `{"value":""}]`:                "entry 2, at line 3: it has no key",
		first + `{"key":"b","val":""}]`:        `unknown field "val"`,
		first + `{"key":"b","flags":-1}]`:      "flags",
		first + `{"key":"b","namespace":"x"}]`: "namespace",
		first + `{"key":"b`:                    "entry 2",
	} {
		if _, err := kvParseExport([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func FuzzKVExport(f *testing.F) {
	f.Add([]byte(kvSampleExport))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := kvParseExport(data)
		seen := map[string]bool{"": true}
		for _, e := range entries {
			if seen[e.Key] {
				t.Errorf("the key %q is empty or repeated", e.Key)
			}
			seen[e.Key] = true
		}
	})
}
