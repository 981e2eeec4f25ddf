// Package awsconf loads the AWS SDK's configuration alike for discovery, backups and proofs.
package awsconf

import (
	"context"
	"io"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Load is config.LoadDefaultConfig. Its settings also hold for the clients that fetch credentials.
func Load(ctx context.Context, options ...func(*config.LoadOptions) error) (aws.Config, error) {
	return config.LoadDefaultConfig(ctx, append(options,
		config.WithLogger(logging.Nop{}),
		config.WithDefaultsMode(aws.DefaultsModeLegacy), // "auto" would ask the metadata service
		config.WithAPIOptions([]func(*middleware.Stack) error{func(stack *middleware.Stack) error {
			return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("PlainBody", plainBody), middleware.After)
		}}),
	)...)
}

// plainBody hides a request's WriteTo. The SDK closes the body once a reply begins, and WriteTo then fails where Read
// would end. If net/http has yet to look for the end, it takes that for a failed write and cuts the reply off.
func plainBody(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (
	_ middleware.DeserializeOutput, _ middleware.Metadata, err error,
) {
	if req, ok := in.Request.(*smithyhttp.Request); ok {
		if _, copies := req.GetStream().(io.WriterTo); copies {
			if in.Request, err = req.SetStream(struct{ io.Reader }{req.GetStream()}); err != nil {
				return middleware.DeserializeOutput{}, middleware.Metadata{}, err
			}
		}
	}
	return next.HandleDeserialize(ctx, in)
}
