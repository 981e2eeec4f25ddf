package backup

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	plainSuffix     = ".snap"
	encryptedSuffix = ".snap.age"
	timeLayout      = "20060102T150405Z"
)

// Archive is an object that is named like a snapshot.
type Archive struct {
	Object
	// Serial orders the archives that servers saved. It comes from the claim, so no clock bears on it.
	// It is 0 for an archive of any other name, as is the rest.
	Serial uint64
	Index  uint64
	// CRC is the CRC-32 of the stored bytes. It tells damage from a wrong key.
	CRC uint32
}

var ownName = regexp.MustCompile(`^muster-(\d{10,18})-\d{8}T\d{6}Z-(\d{1,18})-([0-9a-f]{8})\.snap(\.age)?$`)

// Name is what a server calls an archive.
func Name(serial uint64, at time.Time, index uint64, crc uint32, encrypted bool) string {
	suffix := plainSuffix
	if encrypted {
		suffix = encryptedSuffix
	}
	return fmt.Sprintf("muster-%010d-%s-%d-%08x%s", serial, at.UTC().Format(timeLayout), index, crc, suffix)
}

// Describe reads what an object's name says. It reports false if that is no archive's name.
func Describe(o Object) (Archive, bool) {
	a := Archive{Object: o}
	if parts := ownName.FindStringSubmatch(o.Name); parts != nil {
		// The pattern admits only numbers that fit.
		a.Serial, _ = strconv.ParseUint(parts[1], 10, 64)
		a.Index, _ = strconv.ParseUint(parts[2], 10, 64)
		crc, _ := strconv.ParseUint(parts[3], 16, 32)
		a.CRC = uint32(crc)
	}
	return a, strings.HasSuffix(o.Name, plainSuffix) || a.Encrypted()
}

// Encrypted goes by the name.
func (a Archive) Encrypted() bool { return strings.HasSuffix(a.Name, encryptedSuffix) }

// Archives lists a store's archives in the order in which a restore tries them: those that servers saved, newest
// first, and then any others by their time.
func Archives(ctx context.Context, s Store) ([]Archive, error) {
	objects, err := s.List(ctx)
	if err != nil {
		return nil, err
	}
	archives := []Archive{}
	for _, o := range objects {
		if a, ok := Describe(o); ok {
			archives = append(archives, a)
		}
	}
	slices.SortFunc(archives, func(a, b Archive) int {
		return cmp.Or(cmp.Compare(b.Serial, a.Serial), b.Modified.Compare(a.Modified), cmp.Compare(b.Name, a.Name))
	})
	return archives, nil
}
