package kvcmd

import (
	"strings"
	"testing"
	"unicode/utf16"

	"example.com/muster/internal/model"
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
		first + `{"key":"b","val":""}]`:        `"b" has the unknown field "val"`,
		first + `{"key":"b","flags":-1}]`:      `the flags of "b" must be a whole number from 0 to 18446744073709551615`,
		first + `{"flags":"x","key":"b"}]`:     `the flags of "b" must be`,
		first + `{"key":"b","value":7}]`:       `the value of "b" must be a string`,
		first + `{"key":"b","partition":[]}]`:  `the partition of "b" must be a string`,
		first + `{"key":7}]`:                   "its key must be a string",
		first + `"b"]`:                         "entry 2, at line 3: it is not an object",
		first + `{"key":"b",}]`:                "it is not valid JSON",
		first + `{"key":"b","namespace":"x"}]`: "namespace",
		first + `{"key":"b`:                    "entry 2, at line 3: it is cut off",
	} {
		if _, err := kvParseExport([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func TestKVFlagsAreReadExactlyInAnySpelling(t *testing.T) {
	parse := func(flags string) ([]model.KVEntry, error) {
		return kvParseExport([]byte(`[{"Flags": ` + flags + `, "Key": "k"}]`))
	}
	for flags, want := range map[string]uint64{
		`42`: 42, `"42"`: 42, `42.0`: 42, `"42.00"`: 42, `4.2e1`: 42, `4200E-2`: 42, `" 042 "`: 42, `null`: 0, `0.0`: 0, `-0`: 0, `1e+19`: 1e19,
		`"18446744073709551615"`: 1<<64 - 1, `9007199254740993.0`: 1<<53 + 1,
	} {
		if got, err := parse(flags); err != nil || got[0].Flags != want {
			t.Errorf("%s: got %v, %v", flags, got, err)
		}
	}
	for _, flags := range []string{
		`42.5`, `"-1"`, `""`, `"0x2a"`, `"84/2"`, `"4_2"`, `true`, `[42]`, `18446744073709551616`, `1.8446744073709552e19`, `1e999999999`, `1e-999`,
		strings.Repeat("9", 1<<20),
	} {
		if _, err := parse(flags); err == nil || !strings.Contains(err.Error(), `the flags of "k" must be a whole number`) || len(err.Error()) > 200 {
			t.Errorf("%.30s: got %.300v", flags, err)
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
