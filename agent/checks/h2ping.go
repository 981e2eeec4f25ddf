package checks

import (
	"context"
	"crypto/tls"
	"errors"
	"io"

	"example.com/muster/internal/model"
)

// From RFC 9113. A frame's header is a 3-byte length, a type, flags and a 4-byte stream.
const (
	h2Preface       = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	h2EmptySettings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
	h2SettingsAck   = "\x00\x00\x00\x04\x01\x00\x00\x00\x00"
	h2Ping          = "\x00\x00\x08\x06\x00\x00\x00\x00\x00" + "muster\x00\x00"

	h2TypeSettings = 4
	h2TypePing     = 6
	h2TypeGoAway   = 7
	h2FlagAck      = 1
	h2MaxFrame     = 1 << 14
)

func probeH2Ping(ctx context.Context, def *model.CheckDefinition, opts Options) Result {
	var conf *tls.Config
	if def.H2PingUseTLS == nil || *def.H2PingUseTLS {
		conf = opts.tlsConfig(def)
		conf.NextProtos = []string{"h2"}
	}
	conn, err := dial(ctx, "tcp", def.H2Ping, conf)
	if err == nil {
		err = ping(conn)
		_ = conn.Close()
	}
	if err != nil {
		return critical("HTTP2 ping %s: %v", def.H2Ping, explain(ctx, err))
	}
	return passing("HTTP2 ping was successful")
}

func ping(conn io.ReadWriter) error {
	if _, err := io.WriteString(conn, h2Preface+h2EmptySettings+h2Ping); err != nil {
		return err
	}
	for {
		var header [9]byte
		if _, err := io.ReadFull(conn, header[:]); err != nil {
			return err
		}
		length := int64(header[0])<<16 | int64(header[1])<<8 | int64(header[2])
		if length > h2MaxFrame {
			return errors.New("the server does not speak HTTP/2")
		}
		if _, err := io.CopyN(io.Discard, conn, length); err != nil {
			return err
		}
		switch kind, ack := header[3], header[4]&h2FlagAck != 0; {
		case kind == h2TypePing && ack:
			return nil
		case kind == h2TypeGoAway:
			return errors.New("the server is closing the connection")
		case kind == h2TypeSettings && !ack:
			if _, err := io.WriteString(conn, h2SettingsAck); err != nil {
				return err
			}
		}
	}
}
