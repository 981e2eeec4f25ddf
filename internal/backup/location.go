package backup

import (
	"errors"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	s3Scheme    = "s3://"
	maxLocation = 900
)

// Location is a path in a bucket or, with no Bucket, in the file system.
type Location struct{ Bucket, Path string }

var (
	anyScheme  = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]+://`)
	bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$`)
)

// IsRemote reports whether text is meant as an address, and not as a file's name.
func IsRemote(text string) bool { return anyScheme.MatchString(text) }

// Parse reads s3://BUCKET/PATH, or a path, which it makes absolute. Its errors complete a sentence about text, and never quote it.
func Parse(text string) (Location, error) {
	switch {
	case text == "" || len(text) > maxLocation || strings.ContainsFunc(text, unicode.IsControl):
		return Location{}, errors.New("must be 1 to 900 bytes, with no control characters")
	case !IsRemote(text):
		abs, err := filepath.Abs(text)
		return Location{Path: abs}, err
	case !strings.EqualFold(text[:len(s3Scheme)], s3Scheme):
		return Location{}, errors.New("must be s3://BUCKET/PREFIX or a path; for another store that speaks S3, give its endpoint besides")
	}
	name, key, _ := strings.Cut(text[len(s3Scheme):], "/")
	key = strings.TrimRight(key, "/")
	odd := func(part string) bool { return part == "" || part == "." || part == ".." }
	switch {
	case !bucketName.MatchString(name):
		return Location{}, errors.New("must name a bucket after s3://, with no credentials or port")
	case strings.ContainsAny(key, "?#"):
		return Location{}, errors.New("takes no options after ? or #; the region and the endpoint have settings of their own")
	case key != "" && slices.ContainsFunc(strings.Split(key, "/"), odd):
		return Location{}, errors.New(`must have no empty, "." or ".." part in its path`)
	}
	return Location{name, key}, nil
}

func (l Location) String() string {
	if l.Bucket == "" {
		return l.Path
	}
	return s3Scheme + path.Join(l.Bucket, l.Path)
}

// Split parts the location of an object in a bucket into its folder and its name, which is empty for the bucket itself.
func (l Location) Split() (Location, string) {
	folder, name := path.Split(l.Path)
	return Location{l.Bucket, strings.TrimSuffix(folder, "/")}, name
}
