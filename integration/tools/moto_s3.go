//go:build outside

package tools

import (
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// S3 returns a client of moto's S3.
func (m *Moto) S3() *s3.Client {
	return s3.New(s3.Options{Region: motoRegion, BaseEndpoint: &m.URL, Credentials: credentials.NewStaticCredentialsProvider("moto-id", "moto-secret", "")})
}

// MakeBucket makes a bucket in Env's region.
func (m *Moto) MakeBucket(name string) {
	m.t.Helper()
	_, err := m.S3().CreateBucket(m.t.Context(), &s3.CreateBucketInput{Bucket: &name, CreateBucketConfiguration: &types.CreateBucketConfiguration{LocationConstraint: motoRegion}})
	check(m.t, err)
}
