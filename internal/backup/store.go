// Package backup reaches the places where archives are kept, a directory or an S3 bucket, and names and encrypts them.
package backup

import (
	"context"
	"errors"
	"io"
	"time"
)

// Errors that a Store wraps.
var (
	// ErrNotFound says that the store answered, and has no such object. A missing bucket or directory is another error.
	ErrNotFound = errors.New("there is no such archive")
	// ErrConflict refuses a conditional write. A write that was repeated on the way may have taken effect all the same.
	ErrConflict = errors.New("the claim has changed since it was read")
)

const (
	// maxObjects bounds a listing.
	maxObjects = 100_000
	maxClaim   = 64 << 10
)

var errTooMany = errors.New("it holds over 100,000 entries; give the backups a folder of their own, or set backup.retain")

// Object is one entry of a listing.
type Object struct {
	Name     string
	Size     int64
	Modified time.Time
}

// Version identifies one write of the claim. The zero Version means that there is no claim.
type Version string

// Store is one target. Its methods are safe for concurrent use, and return when their context ends.
type Store interface {
	// List returns the objects at the top of the target, in no order.
	List(ctx context.Context) ([]Object, error)
	// Get copies an object to w.
	Get(ctx context.Context, name string, w io.Writer) error
	// Put stores an object whole, or not at all.
	Put(ctx context.Context, name string, body *io.SectionReader) error
	// Delete succeeds if the object is already gone.
	Delete(ctx context.Context, name string) error
	// ReadClaim returns the record that says which cluster the target belongs to.
	ReadClaim(ctx context.Context) ([]byte, Version, error)
	// SwapClaim replaces that record only if it is still at old.
	SwapClaim(ctx context.Context, old Version, claim []byte) (Version, error)
}

// Open returns the store at a location. It touches nothing yet.
func Open(at Location, o S3Options) Store {
	if at.Bucket == "" {
		return newDirectory(at.Path)
	}
	return &bucket{at: at, opts: o}
}
