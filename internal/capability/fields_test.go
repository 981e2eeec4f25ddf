package capability

import "testing"

type leaf struct {
	Old string
	New int `since:"2" codec:",omitempty"`
}

type tree struct {
	leaf
	List   []leaf
	ByName map[string]*leaf
	Next   *tree
}

func TestAMessageNeedsTheLevelOfItsNewestFieldThatIsSet(t *testing.T) {
	g := NewGauge[tree](V1)
	for name, c := range map[string]struct {
		value tree
		want  Level
	}{
		"empty":       {tree{}, V1},
		"old fields":  {tree{leaf: leaf{Old: "a"}, List: []leaf{{Old: "b"}}, ByName: map[string]*leaf{"c": nil}, Next: &tree{}}, V1},
		"embedded":    {tree{leaf: leaf{New: 1}}, V2},
		"in a list":   {tree{List: []leaf{{}, {New: 1}}}, V2},
		"in a map":    {tree{ByName: map[string]*leaf{"c": {New: 1}}}, V2},
		"in its kind": {tree{Next: &tree{Next: &tree{leaf: leaf{New: 1}}}}, V2},
	} {
		if got := g.Needs(&c.value); got != c.want {
			t.Errorf("%s: needs level %d, want %d", name, got, c.want)
		}
	}
	if got := NewGauge[string](V2).Needs(new("")); got != V2 {
		t.Errorf("a new message with no fields needs level %d", got)
	}
}

func TestNothingCanBeDeclaredWithoutALevel(t *testing.T) {
	for _, level := range []Level{0, Current + 1} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("level %d was accepted", level)
				}
			}()
			NewGauge[string](level)
		}()
	}
}
