package aws

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

// explain maps the error of an API call, named as its IAM action, to a reason.
func explain(action string, err error) *retryjoin.Error {
	failure := &retryjoin.Error{Reason: retryjoin.ReasonSourceFailed}
	var reply *smithyhttp.ResponseError
	if !errors.As(err, &reply) || reply.Response == nil || reply.Response.Response == nil || reply.HTTPStatusCode() == 0 {
		if sent := (*smithyhttp.RequestSendError)(nil); errors.As(err, &sent) {
			err = sent.Err // it names the URL
		}
		failure.Err = fmt.Errorf("%s: %w", action, err)
		failure.Hint = "check the region, and that this host has a route to the AWS API"
		return failure
	}

	status, cause := reply.HTTPStatusCode(), reply.Err
	if refusal := smithy.APIError(nil); errors.As(err, &refusal) {
		cause = refusal
	}
	host := "AWS"
	if req := reply.Response.Request; req != nil {
		host = req.URL.Host
	}
	failure.Err = fmt.Errorf("%s: %s answered %d: %w", action, host, status, cause)
	failure.RetryAfter = restapi.RetryAfter(reply.Response.Header)

	code := errorCode(err)
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	switch {
	case throttled || status == http.StatusTooManyRequests:
		failure.Reason, failure.Hint = retryjoin.ReasonThrottled, restapi.ThrottledHint
	case status == http.StatusUnauthorized || rejectsCredentials(code):
		failure.Reason = retryjoin.ReasonAccessDenied
		failure.Hint = "the credentials are wrong or expired, or this host's clock is off; use ones that allow " + action
	case status == http.StatusForbidden || code == "AccessDeniedException" || code == "UnauthorizedOperation":
		failure.Reason, failure.Hint = retryjoin.ReasonAccessDenied, "allow "+action+" in the agent's IAM policy"
	case status/100 == 4:
		failure.Hint = "check the region, names and filters in the join string"
	default:
		failure.Hint = "the service is failing; the agent keeps trying"
	}
	return failure
}

// explainRole is explain for a refusal to assume a role, which no join string can mend.
func explainRole(action string, err error) error {
	failure := explain(action, err)
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.HTTPStatusCode()/100 == 4 && failure.Reason != retryjoin.ReasonThrottled {
		failure.Reason = retryjoin.ReasonAccessDenied
		failure.Hint = "check the role's ARN, that its trust policy allows " + action + " to this caller, and that the caller's credentials or token are valid"
	}
	return failure
}

func errorCode(err error) string {
	if refusal := smithy.APIError(nil); errors.As(err, &refusal) {
		return refusal.ErrorCode()
	}
	return ""
}

func rejectsCredentials(code string) bool {
	switch code {
	case "AuthFailure", "InvalidClientTokenId", "UnrecognizedClientException", "SignatureDoesNotMatch",
		"InvalidSignatureException", "ExpiredToken", "ExpiredTokenException", "RequestExpired":
		return true
	}
	return false
}
