package config

import (
	"flag"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/muster/internal/model"
)

func readManual(t *testing.T) string {
	t.Helper()
	b, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(b), "\r\n", "\n")
}

func TestManualNamesEveryKeyAndFlag(t *testing.T) {
	manual, l := readManual(t), newOfflineLoader(Options{})
	names := l.schema.keys()
	for _, s := range []schema{l.serviceSchema(new(model.ServiceDefinition), nil), checkSchema(new(model.CheckDefinition)), watchSchema(new(model.WatchDefinition))} {
		names = slices.AppendSeq(names, maps.Keys(s.readers))
	}
	fs := flag.NewFlagSet("agent", flag.ContinueOnError)
	new(Flags).Register(fs)
	fs.VisitAll(func(f *flag.Flag) { names = append(names, "-"+f.Name) })

	for _, name := range names {
		if _, ignored := l.schema.absent[name]; ignored && strings.HasPrefix(name, "telemetry.") {
			continue
		}
		name = strings.NewReplacer("tls.https.", "tls.defaults.", "tls.internal_rpc.", "tls.defaults.", "auto_config.authorization.static.", "").Replace(name)
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("the manual does not mention %s", name)
		}
	}
}

func TestEveryFlagAndAliasNamesAKey(t *testing.T) {
	s := newOfflineLoader(Options{}).schema
	for _, spec := range flagSpecs() {
		if _, absent := s.absent[spec.key]; !absent && s.readers[spec.key] == nil {
			t.Errorf("-%s sets the unknown key %s", spec.name, spec.key)
		}
	}
	for alias, key := range s.aliases {
		if s.readers[key] == nil {
			t.Errorf("%s stands for the unknown key %s", alias, key)
		}
	}
}

func TestManualTablesMatchTheCode(t *testing.T) {
	readers := newOfflineLoader(Options{}).schema.readers
	reloads, flags := map[string]bool{}, map[string]string{}
	for _, s := range Default().settings() {
		reloads[strings.Replace(s.key, "tls.internal_rpc.", "tls.defaults.", 1)] = s.reload
	}
	for _, spec := range flagSpecs() {
		flags[spec.key] = "`-" + spec.name + "`"
	}
	defaults := mustLoad(t, "-server")
	keyCell, literal := regexp.MustCompile("`([^`]+)`( ↻)?"), regexp.MustCompile("^(-?[0-9]+|true|false|`[0-9]+(ms|s|m|h)`)$")

	rows := 0
	for _, table := range regexp.MustCompile(`(?m)^\| Key \| Flag .*\n.*\n((?:\|.*\n)+)`).FindAllStringSubmatch(readManual(t), -1) {
		for row := range strings.Lines(table[1]) {
			rows++
			cells := strings.Split(row, "|")
			stated := strings.Split(strings.TrimSpace(cells[3]), ", ")
			for i, match := range keyCell.FindAllStringSubmatch(cells[1], -1) {
				key := match[1]
				if readers[key] == nil {
					t.Errorf("%s is not a key", key)
				}
				if marked := match[2] != ""; marked != reloads[key] {
					t.Errorf("%s: marked as reloadable: %v; really: %v", key, marked, reloads[key])
				}
				equal(t, strings.TrimSpace(cells[2]), flags[key])
				if text := stated[min(i, len(stated)-1)]; literal.MatchString(text) && key != "server" {
					equal(t, mustLoad(t, "-server", "-hcl", key+` = "`+strings.Trim(text, "`")+`"`), defaults)
				}
			}
		}
	}
	if rows < 100 {
		t.Errorf("found only %d rows; has the tables' layout changed?", rows)
	}
}

func TestManualExamplesLoad(t *testing.T) {
	examples := regexp.MustCompile("(?s)```hcl\n(.*?)```").FindAllStringSubmatch(readManual(t), -1)
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	for _, example := range examples {
		_, warnings := mustLoadWith(t, testOptions(), "-hcl", example[1])
		equal(t, warnings, nil)
	}
}
