package checks

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/internal/safetext"
)

// The grpc.health.v1 protocol is one unary call with one field each way, which
// is too little to link a gRPC library for.
const (
	grpcHealthPath  = "/grpc.health.v1.Health/Check"
	grpcPrefixLen   = 5 // a compression flag and a big-endian length
	grpcMaxReply    = 4096
	grpcServing     = 1
	protoServiceTag = 1<<3 | 2 // field 1, length-delimited
	protoStatusTag  = 1 << 3   // field 1, varint
)

var errGRPCReply = errors.New("the reply is not a gRPC health response")

func probeGRPC(ctx context.Context, def *model.CheckDefinition, opts Options) Result {
	status, err := callHealth(ctx, def, opts)
	switch {
	case err != nil:
		return critical("gRPC check %s: %s", def.GRPC, Clip(explain(ctx, safetext.WithoutURL(err)).Error(), opts.OutputLimit(def)))
	case status != grpcServing:
		names := map[uint64]string{0: "UNKNOWN", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}
		return critical("gRPC check %s: serving status %s", def.GRPC, cmp.Or(names[status], strconv.FormatUint(status, 10)))
	}
	return passing("gRPC check %s: success", def.GRPC)
}

func callHealth(ctx context.Context, def *model.CheckDefinition, opts Options) (uint64, error) {
	address, service, _ := strings.Cut(def.GRPC, "/")
	target := url.URL{Scheme: "http", Host: address, Path: grpcHealthPath}
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes}
	if def.GRPCUseTLS {
		target.Scheme = "https"
		transport.TLSClientConfig = opts.tlsConfig(def)
		transport.Protocols.SetHTTP2(true)
	} else {
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	defer bindDials(ctx, transport)()

	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(healthRequest(service)))
	if err != nil {
		return 0, err
	}
	req.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "User-Agent": {userAgent}}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("HTTP status %d: is this a gRPC port?", resp.StatusCode)
	}
	reply, err := io.ReadAll(io.LimitReader(resp.Body, grpcMaxReply))
	if err != nil {
		return 0, err
	}
	if err := callError(resp); err != nil {
		return 0, err
	}
	return servingStatus(reply)
}

// callError reads the call's outcome, which is in the headers if there is no message.
func callError(resp *http.Response) error {
	field := func(name string) string { return cmp.Or(resp.Trailer.Get(name), resp.Header.Get(name)) }
	message := field("Grpc-Message")
	if plain, err := url.PathUnescape(message); err == nil {
		message = plain
	}
	switch code := field("Grpc-Status"); code {
	case "0":
		return nil
	case "":
		return errGRPCReply
	case "5":
		return fmt.Errorf("the server does not know this service: %s", message)
	case "12":
		return fmt.Errorf("the server does not implement grpc.health.v1.Health: %s", message)
	default:
		return fmt.Errorf("rpc error %s: %s", code, message)
	}
}

func healthRequest(service string) []byte {
	frame := make([]byte, grpcPrefixLen)
	if service != "" {
		frame = binary.AppendUvarint(append(frame, protoServiceTag), uint64(len(service)))
		frame = append(frame, service...)
	}
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-grpcPrefixLen))
	return frame
}

// servingStatus decodes a framed HealthCheckResponse, skipping fields it does not know.
func servingStatus(frame []byte) (status uint64, err error) {
	if len(frame) < grpcPrefixLen || frame[0] != 0 || binary.BigEndian.Uint32(frame[1:]) != uint32(len(frame)-grpcPrefixLen) {
		return 0, errGRPCReply
	}
	for rest := frame[grpcPrefixLen:]; len(rest) > 0; {
		tag, n := binary.Uvarint(rest)
		if n <= 0 {
			return 0, errGRPCReply
		}
		rest = rest[n:]
		var skip uint64
		switch wireType := tag & 7; wireType {
		case 0, 2:
			value, n := binary.Uvarint(rest)
			if n <= 0 {
				return 0, errGRPCReply
			}
			rest = rest[n:]
			if wireType == 2 {
				skip = value
			} else if tag == protoStatusTag {
				status = value
			}
		case 1:
			skip = 8
		case 5:
			skip = 4
		default:
			return 0, errGRPCReply
		}
		if skip > uint64(len(rest)) {
			return 0, errGRPCReply
		}
		rest = rest[skip:]
	}
	return status, nil
}
