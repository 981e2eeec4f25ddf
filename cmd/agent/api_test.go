package main

import (
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// packageDoc returns the package comment of the files in dir, on one line.
func packageDoc(t *testing.T, dir string) string {
	files, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	var doc []string
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.PackageClauseOnly|parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		doc = append(doc, strings.Fields(file.Doc.Text())...)
	}
	return strings.Join(doc, " ")
}

// publicPackages loads the packages whose doc says that they are meant for outside programs.
func publicPackages(t *testing.T) (public []*types.Package) {
	out, err := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}}\t{{.Name}}\t{{.Dir}}\t{{.Export}}", module+"cmd/...", module+"agent/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	exports := map[string]string{}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		path, name, dir := fields[0], fields[1], fields[2]
		exports[path] = fields[3]
		if !strings.HasPrefix(path, module) || isInternal(path) || name == "main" {
			continue
		}
		switch doc := packageDoc(t, dir); {
		case strings.Contains(doc, "is meant for outside programs"):
			pkg, err := load.Import(path)
			if err != nil {
				t.Fatal(err)
			}
			public = append(public, pkg)
		case !strings.Contains(doc, "not meant for outside programs"):
			t.Errorf(`the doc of %s must say "It is meant for outside programs" or "It is not meant for outside programs"`, path)
		}
	}
	return public
}

// reached maps each of this module's types that the API leads to, to one place that names it.
type reached map[*types.TypeName]string

func (r reached) walk(typ types.Type, from string) {
	switch typ := types.Unalias(typ).(type) {
	case *types.Named:
		for arg := range typ.TypeArgs().Types() {
			r.walk(arg, from)
		}
		name := typ.Obj()
		if r[name] != "" || name.Pkg() == nil || !strings.HasPrefix(name.Pkg().Path(), module) {
			return
		}
		r[name] = from
		from = name.Pkg().Name() + "." + name.Name()
		r.walk(typ.Underlying(), from)
		for method := range types.NewMethodSet(types.NewPointer(typ)).Methods() {
			r.member(method.Obj(), from)
		}
	case *types.Struct:
		for field := range typ.Fields() {
			if field.Embedded() && !field.Exported() {
				r.walk(field.Type().Underlying(), from) // its fields are promoted
			}
			r.member(field, from)
		}
	case *types.Interface:
		for method := range typ.Methods() {
			r.member(method, from)
		}
	case *types.Signature:
		r.walk(typ.Params(), from)
		r.walk(typ.Results(), from)
	case *types.Tuple:
		for v := range typ.Variables() {
			r.walk(v.Type(), from)
		}
	case *types.Map:
		r.walk(typ.Key(), from)
		r.walk(typ.Elem(), from)
	case interface{ Elem() types.Type }:
		r.walk(typ.Elem(), from)
	}
}

func (r reached) member(member types.Object, of string) {
	if member.Exported() {
		r.walk(member.Type(), of+"."+member.Name())
	}
}

func TestPublicAPINamesOnlyNameableTypes(t *testing.T) {
	api, aliased := reached{}, map[*types.TypeName]bool{}
	for _, pkg := range publicPackages(t) {
		for _, name := range pkg.Scope().Names() {
			object := pkg.Scope().Lookup(name)
			api.member(object, pkg.Name())
			if _, isType := object.(*types.TypeName); isType && object.Exported() {
				if named, ok := types.Unalias(object.Type()).(*types.Named); ok {
					aliased[named.Obj()] = true
				}
			}
		}
	}
	for name, from := range api {
		if !aliased[name] && (!name.Exported() || isInternal(name.Pkg().Path())) {
			t.Errorf("%s names %s, which an outside program cannot; give it an alias in a public package", from, name.Type())
		}
	}
	if len(api) < 30 {
		t.Errorf("only %d types were checked", len(api))
	}
}
