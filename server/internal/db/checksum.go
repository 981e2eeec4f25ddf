package db

import (
	"cmp"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

// The checksum of a state is the sum of its rows' hashes, so a write costs the hash of one row.
//
// Servers of different releases compare it, so a row's hash must never change. It sees what a snapshot would
// hold and no more: an empty value counts for nothing, whether it is nil, zero or a field that does not exist yet.

// hasher returns 0 for an empty value.
type hasher func(reflect.Value) uint64

// mix combines two hashes so that their order matters.
func mix(a, b uint64) uint64 {
	x := (a^(a>>31))*0x9e3779b97f4a7c15 + b
	x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9
	x = (x ^ (x >> 27)) * 0x94d049bb133111eb
	return x ^ (x >> 31)
}

func newHasher(t reflect.Type) hasher {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return func(v reflect.Value) uint64 {
			if at, _ := reflect.TypeAssert[time.Time](v); !at.IsZero() {
				return mix(uint64(at.Unix()), uint64(at.Nanosecond())+1)
			}
			return 0
		}
	case kind == reflect.String:
		return unlessEmpty(func(v reflect.Value) uint64 { return xxhash.Sum64String(v.String()) })
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return unlessEmpty(func(v reflect.Value) uint64 { return xxhash.Sum64(v.Bytes()) })
	case kind == reflect.Slice || kind == reflect.Array:
		element := newHasher(t.Elem())
		return func(v reflect.Value) (sum uint64) {
			for i := range v.Len() {
				sum = mix(sum+1, element(v.Index(i)))
			}
			return sum
		}
	case kind == reflect.Map:
		key, element := newHasher(t.Key()), newHasher(t.Elem())
		return unlessEmpty(func(v reflect.Value) (sum uint64) {
			for it := v.MapRange(); it.Next(); {
				sum += mix(key(it.Key())+1, element(it.Value()))
			}
			return sum
		})
	case kind == reflect.Pointer:
		element := newHasher(t.Elem())
		return func(v reflect.Value) uint64 {
			if v.IsNil() {
				return 0
			}
			return mix(1, element(v.Elem()))
		}
	case kind == reflect.Struct:
		return structHasher(t)
	case kind == reflect.Bool:
		return func(v reflect.Value) uint64 {
			if v.Bool() {
				return 1
			}
			return 0
		}
	case reflect.Zero(t).CanInt():
		return func(v reflect.Value) uint64 { return uint64(v.Int()) }
	case reflect.Zero(t).CanUint():
		return reflect.Value.Uint
	case reflect.Zero(t).CanFloat():
		return func(v reflect.Value) uint64 { return math.Float64bits(v.Float()) }
	}
	panic("db: a row cannot hold a " + t.String())
}

func unlessEmpty(h hasher) hasher {
	return func(v reflect.Value) uint64 {
		if v.Len() == 0 {
			return 0
		}
		return h(v)
	}
}

func structHasher(t reflect.Type) hasher {
	type field struct {
		index int
		// name is 0 for an embedded struct, whose fields count as this one's.
		name uint64
		hash hasher
	}
	var fields []field
	for f := range t.Fields() {
		switch name, _, _ := strings.Cut(f.Tag.Get("codec"), ","); {
		case name == "-" || (!f.IsExported() && !f.Anonymous):
		case f.Anonymous && name == "" && f.Type.Kind() == reflect.Struct:
			fields = append(fields, field{f.Index[0], 0, newHasher(f.Type)})
		default:
			fields = append(fields, field{f.Index[0], xxhash.Sum64String(cmp.Or(name, f.Name)), newHasher(f.Type)})
		}
	}
	return func(v reflect.Value) (sum uint64) {
		for _, f := range fields {
			h := f.hash(v.Field(f.index))
			if h != 0 && f.name != 0 {
				h = mix(f.name, h)
			}
			sum += h
		}
		return sum
	}
}
