package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

const (
	claimObject = "claim.json"
	// maxPut is the most that S3 takes in one request.
	maxPut = 5 << 30
)

// bucket is a Store under a prefix of an S3 bucket. The claim's version is its ETag.
type bucket struct {
	at   Location
	opts S3Options
	// client is kept while it works, for the sake of its cached credentials.
	client atomic.Pointer[s3.Client]
	// conditional is set once the store has been seen to honour both conditions.
	conditional atomic.Bool
}

func (b *bucket) key(name string) *string {
	return aws.String(strings.TrimPrefix(b.at.Path+"/"+name, "/"))
}

func (b *bucket) List(ctx context.Context) ([]Object, error) { return b.list(ctx, "") }

func (b *bucket) list(ctx context.Context, prefix string) (objects []Object, _ error) {
	client, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	pages := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: &b.at.Bucket, Prefix: b.key(prefix), Delimiter: aws.String("/")})
	for seen := 0; pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, b.explain("s3:ListBucket", err)
		}
		// The SDK takes any page with status 200 for an empty listing.
		if page.Name == nil && page.IsTruncated == nil {
			return nil, errors.New("s3:ListBucket: the answer is no listing; check the endpoint")
		}
		if seen += max(len(page.Contents)+len(page.CommonPrefixes), 1); seen > maxObjects {
			return nil, errTooMany
		}
		for _, o := range page.Contents {
			objects = append(objects, Object{strings.TrimPrefix(aws.ToString(o.Key), *b.key("")), aws.ToInt64(o.Size), aws.ToTime(o.LastModified)})
		}
	}
	return objects, nil
}

func (b *bucket) open(ctx context.Context, name string) (*s3.GetObjectOutput, error) {
	client, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	in := &s3.GetObjectInput{Bucket: &b.at.Bucket, Key: b.key(name)}
	out, err := client.GetObject(ctx, in)
	// S3 says this of a missing key too, unless the caller may list the whole bucket.
	if status, _ := refusal(err); status == http.StatusForbidden {
		if found, listErr := b.list(ctx, name); listErr == nil {
			if !slices.ContainsFunc(found, func(o Object) bool { return o.Name == name }) {
				return nil, ErrNotFound
			}
			// It may have been made meanwhile.
			out, err = client.GetObject(ctx, in)
		}
	}
	if _, code := refusal(err); code == "NoSuchKey" {
		return nil, ErrNotFound
	}
	return out, b.explain("s3:GetObject", err)
}

func (b *bucket) Get(ctx context.Context, name string, w io.Writer) error {
	out, err := b.open(ctx, name)
	if err != nil {
		return err
	}
	defer out.Body.Close()
	if _, err := io.Copy(w, out.Body); err != nil {
		return b.explain("s3:GetObject", err)
	}
	return nil
}

// put returns the SDK's own error.
func (b *bucket) put(ctx context.Context, client *s3.Client, name string, in *s3.PutObjectInput) (Version, error) {
	in.Bucket, in.Key, in.ServerSideEncryption = &b.at.Bucket, b.key(name), types.ServerSideEncryption(b.opts.ServerSideEncryption)
	if b.opts.KMSKeyID != "" {
		in.SSEKMSKeyId = &b.opts.KMSKeyID
	}
	out, err := client.PutObject(ctx, in)
	if err != nil {
		return "", err
	}
	return Version(aws.ToString(out.ETag)), nil
}

func (b *bucket) Put(ctx context.Context, name string, body *io.SectionReader) error {
	if body.Size() > maxPut {
		return fmt.Errorf("the archive has %d bytes, and the limit for S3 is %d; use a directory", body.Size(), int64(maxPut))
	}
	client, err := b.connect(ctx)
	if err != nil {
		return err
	}
	_, err = b.put(ctx, client, name, &s3.PutObjectInput{Body: body, ContentLength: aws.Int64(body.Size())})
	return b.explain("s3:PutObject", err)
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	client, err := b.connect(ctx)
	if err != nil {
		return err
	}
	_, err = client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.at.Bucket, Key: b.key(name)})
	return b.explain("s3:DeleteObject", err)
}

var errNoConditions = errors.New("the store ignores conditional writes (If-Match and If-None-Match), so it cannot tell two clusters apart; use one that has them")

func (b *bucket) ReadClaim(ctx context.Context) ([]byte, Version, error) {
	out, err := b.open(ctx, claimObject)
	if errors.Is(err, ErrNotFound) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	defer out.Body.Close()
	if aws.ToString(out.ETag) == "" {
		return nil, "", errors.New("s3:GetObject: the answer has no ETag; check the endpoint")
	}
	data, err := io.ReadAll(io.LimitReader(out.Body, maxClaim))
	return data, Version(*out.ETag), b.explain("s3:GetObject", err)
}

func (b *bucket) SwapClaim(ctx context.Context, old Version, claim []byte) (Version, error) {
	version, err := b.putClaim(ctx, old, claim)
	if err != nil || b.conditional.Load() {
		return version, err
	}
	// Some stores take the headers and ignore them. These two writes must be refused, and change nothing if they are not.
	for _, wrong := range []Version{"", `"00000000000000000000000000000000"`} {
		if _, err := b.putClaim(ctx, wrong, claim); !errors.Is(err, ErrConflict) {
			return "", cmp.Or(err, errNoConditions)
		}
	}
	b.conditional.Store(true)
	return version, nil
}

func (b *bucket) putClaim(ctx context.Context, old Version, claim []byte) (Version, error) {
	client, err := b.connect(ctx)
	if err != nil {
		return "", err
	}
	in := &s3.PutObjectInput{Body: bytes.NewReader(claim), ContentType: aws.String("application/json"), IfNoneMatch: aws.String("*")}
	if old != "" {
		in.IfNoneMatch, in.IfMatch = nil, aws.String(string(old))
	}
	version, err := b.put(ctx, client, claimObject, in)
	if status, code := refusal(err); status == http.StatusPreconditionFailed || code == "ConditionalRequestConflict" || code == "NoSuchKey" {
		return "", ErrConflict
	}
	return version, b.explain("s3:PutObject", err)
}
