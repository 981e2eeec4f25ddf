package filter

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/hashicorp/go-bexpr"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

func sample() model.CheckServiceNode {
	return model.CheckServiceNode{
		Node: &model.Node{Node: "web-1", Meta: map[string]string{"rack": "a", "odd": "(x)"}},
		Service: &model.NodeService{
			Service: "web", Port: 80, Tags: []string{"v1", "blue"},
			TaggedAddresses: map[string]model.ServiceAddress{"wan": {Port: 8080}},
		},
		Checks: []*model.HealthCheck{{CheckID: "a", Status: "passing"}, {CheckID: "b", Status: "warning", ServiceTags: []string{"v1"}}},
	}
}

func TestMatch(t *testing.T) {
	for expr, want := range map[string]bool{
		``:                          true,
		`Service.Port == 80`:        true,
		`Service.Port != 80`:        false,
		`"blue" in Service.Tags`:    true,
		`blu in Service.Tags`:       false,
		`Service.Tags contains v1`:  true,
		`Node.Node contains "eb-"`:  true,
		"Node.Node matches `^w.*1`": true,
		`rack in Node.Meta`:         true,
		`Node.Meta["rack"] == a`:    true,
		`Node.Meta.odd == "(x)"`:    true,
		`Node.Meta.none == ""`:      false,
		`Node.Meta.none != x`:       true,
		`Node.Meta.none is empty`:   true,
		`Service.Meta is empty`:     true,
		`Service.Kind == ""`:        true,

		`Service.TaggedAddresses.wan.Port == 8080`: true,
		`Service.TaggedAddresses.lan.Port == 8080`: false,
		`Service.Weights.Passing == 1`:             false,
		`Service.EnableTagOverride == false`:       true,

		`Checks.Status == warning`:                                      true,
		`Checks.Status != passing`:                                      true,
		`Checks.Status == critical`:                                     false,
		`v1 in Checks.ServiceTags`:                                      true,
		`"/Checks/1/CheckID" == b`:                                      true,
		`"/Checks/7/CheckID" == b`:                                      false,
		`all Checks as c { c.Status == passing }`:                       false,
		`any Node.Meta as k, v { v == a }`:                              true,
		`any Node.Meta as k { k == odd }`:                               true,
		`any Checks as i, c { (i == 1) and (c.CheckID == b) }`:          true,
		`any Checks as c { any c.ServiceTags as t { t == v1 } }`:        true,
		`not (Service.Port == 1 or Service.Port == 80)`:                 false,
		`(Service.Port == 1 or Service.Port == 80) and Node is not nil`: true,

		strings.Repeat("(", MaxNesting) + "Service.Port == 80" + strings.Repeat(")", MaxNesting): true,
		strings.Repeat("a in Node.Meta or ", MaxLength/19) + "Service.Port == 80":                true,
		strings.Repeat("rack in Node.Meta and ", MaxLength/23) + "Service.Port == 80":            true,
	} {
		f, err := Compile[model.CheckServiceNode](expr)
		if err != nil {
			t.Errorf("%.80s: %v", expr, err)
		} else if got := f.Match(sample()); got != want {
			t.Errorf("%.80s = %v, want %v", expr, got, want)
		}
	}
}

func TestRefused(t *testing.T) {
	for expr, want := range map[string]string{
		`Nod.Node == a`:             "choose from Node, Service, Checks",
		`Node.CreateIndex == 1`:     "no field",
		`Checks.Definition is nil`:  "no field",
		`Node.Node.More == a`:       "has no part",
		`Service.Port == http`:      "a whole number",
		`Service.Port is empty`:     "does not apply",
		`Service.Tags == a`:         "does not apply",
		`Node.Node matches "("`:     "regexp",
		`Node.Node ==`:              "no match found",
		`(Node.Node == a`:           "not closed",
		`Node.Node == a)`:           "not opened",
		`(group__.0 is nil)`:        "no field",
		`any Node.Node as c {c==a}`: "a list or a map",

		strings.Repeat("(", MaxNesting+1):          "nested too deeply",
		strings.Repeat("any Checks as c {", 3):     "nested too deeply",
		"Node.Node == " + strings.Repeat("a", 1e6): "the limit is 8192",
	} {
		_, err := Compile[model.CheckServiceNode](expr)
		if !rpc.Is(err, rpc.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", expr, err, want)
		}
	}
}

func TestAgreesWithBexpr(t *testing.T) {
	leaves := []string{
		`Service.Port == 80`, `Service.Port != 80`, `v1 in Service.Tags`, `v2 not in Service.Tags`, `Node.Meta.x == a`,
		`Node.Meta.x != a`, `Node.Meta is empty`, `Node.Node not matches "x"`, `Node.Meta.x is not empty`, `Node.Meta.odd == "(x)"`,
	}
	rng := rand.New(rand.NewPCG(1, 2))
	var random func(depth int) string
	random = func(depth int) string {
		if depth == 0 {
			return leaves[rng.IntN(len(leaves))]
		}
		forms := []string{"%s and %s", "%s or %s", "(%s) and not %s", "%s or not (%s)"}
		return fmt.Sprintf(forms[rng.IntN(len(forms))], random(rng.IntN(depth)), random(rng.IntN(depth)))
	}
	for range 150 {
		expr := random(3)
		reference, err := bexpr.CreateEvaluator(expr)
		if err != nil {
			t.Fatal(err)
		}
		want, err := reference.Evaluate(sample())
		f, ourErr := Compile[model.CheckServiceNode](expr)
		if err != nil || ourErr != nil || f.Match(sample()) != want {
			t.Fatalf("%s: want %v; errors: %v, %v", expr, want, err, ourErr)
		}
	}
}

func FuzzCompile(f *testing.F) {
	f.Add(`(Service.Port == 80 or not ("a" in Node.Meta["b"])) and Checks.Name matches "x"`)
	f.Add(`any Checks as i, c { all c.ServiceTags as t { t is empty } }`)
	f.Add(`"/Checks/0/Status" != a`)
	f.Fuzz(func(t *testing.T, expr string) {
		compiled, err := Compile[model.CheckServiceNode](expr)
		if err != nil && !rpc.Is(err, rpc.Invalid) {
			t.Fatal(err)
		}
		if compiled == nil {
			return
		}
		// Wrapping may pass a limit, but it must not change the meaning.
		if negated, err := Compile[model.CheckServiceNode]("not (" + expr + ")"); err == nil {
			for _, v := range []model.CheckServiceNode{sample(), {}} {
				if compiled.Match(v) == negated.Match(v) {
					t.Fatal("the expression and its negation agree")
				}
			}
		}
	})
}

func TestPatternsThatExpandTooFarAreRefused(t *testing.T) {
	terms := func(n int, pattern string) string {
		return strings.TrimSuffix(strings.Repeat(`Node.Node matches "`+pattern+`" or `, n), " or ")
	}
	for expr, allowed := range map[string]bool{
		terms(40, `(.?){1000}x`):                             false,
		terms(1, `((`+strings.Repeat("ab", 99)+`){30}){30}`): false,
		terms(1, `(.?){1000}x`):                              true,
		terms(100, `^web-[0-9]{1,4}$`):                       true,
		terms(1, strings.Repeat("some-name|", 700)+"x"):      true,
	} {
		_, err := Compile[model.CheckServiceNode](expr)
		if allowed != (err == nil) || (!allowed && !strings.Contains(err.Error(), "10000 instructions")) {
			t.Errorf("%.60s: %v", expr, err)
		}
	}
}

func TestAMeteredFilterReportsWhatItsWorkGrowsWith(t *testing.T) {
	steps := func(expr string, item model.CheckServiceNode) (total int) {
		f, err := Compile[model.CheckServiceNode](expr)
		if err != nil {
			t.Fatal(err)
		}
		f.Metered(func(n int) { total += n }).Match(item)
		return total
	}
	large := sample()
	large.Node.Node, large.Service.Tags = strings.Repeat("n", 100_000), make([]string, 1000)
	for _, expr := range []string{`Node.Node matches "x+y"`, `x in Node.Node`, `x in Service.Tags`, `any Service.Tags as t { t == x }`} {
		if few, many := steps(expr, sample()), steps(expr, large); few == 0 || many < 100*few {
			t.Errorf("%s: %d steps for a small item and %d for a large one", expr, few, many)
		}
	}
}
