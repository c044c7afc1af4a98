//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/coder/websocket"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// filler is what a peer's messages are made of.
var filler = []byte{0xa5}

// dialect is as much of a peer's protocol as a subscriber needs.
type dialect struct {
	subprotocol string
	hello, pong string
	welcome     string // is in the answer to hello
	hasPing     func(message []byte) bool
}

var dialects = map[string]dialect{
	"coder": {hello: "hello", welcome: "welcome", hasPing: func([]byte) bool { return false }},
	"nats": {
		hello:   "CONNECT {\"verbose\":false}\r\nSUB jobs 1\r\nPING\r\n",
		welcome: "PONG",
		pong:    "PONG\r\n",
		hasPing: func(m []byte) bool { return bytes.Contains(m, []byte("PING\r\n")) },
	},
	"centrifuge": {subprotocol: "centrifuge-protobuf", hello: "\x04\x08\x01\x22\x00", welcome: "jobs", pong: "\x00", hasPing: hasEmptyReply},
}

// hasEmptyReply reads centrifuge's replies, each of which has its length in front.
func hasEmptyReply(message []byte) bool {
	for len(message) > 0 && message[0] != 0 {
		size, n := binary.Uvarint(message)
		message = message[min(max(n, 1)+int(size), len(message)):]
	}
	return len(message) > 0
}

// dialPeer subscribes, and counts what comes until the process ends.
func dialPeer(ctx context.Context, peer, address string, cred *identity.Credential, count *atomic.Int64) error {
	config := identity.Source(func() *identity.Credential { return cred }).ClientTLS(identity.Gateway)
	if peer == "bare" {
		conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
		if err == nil {
			go func() {
				buffer := make([]byte, 4096)
				for n, err := conn.Read(buffer); err == nil; n, err = conn.Read(buffer) {
					count.Add(int64(n))
				}
			}()
		}
		return err
	}
	name, _, _ := strings.Cut(peer, "-")
	d := dialects[name]
	options := &websocket.DialOptions{
		HTTPClient:   &http.Client{Transport: &http.Transport{TLSClientConfig: config}},
		Subprotocols: strings.Fields(d.subprotocol),
	}
	ws, _, err := websocket.Dial(ctx, "https://"+address, options) //nolint:bodyclose // Dial owns the body
	if err != nil {
		return err
	}
	ws.SetReadLimit(1 << 20)
	err = ws.Write(ctx, websocket.MessageBinary, []byte(d.hello))
	for message := []byte(nil); err == nil && !bytes.Contains(message, []byte(d.welcome)); {
		_, message, err = ws.Read(ctx)
	}
	if err != nil {
		return errors.Join(err, ws.CloseNow())
	}
	go func() {
		ctx := context.WithoutCancel(ctx)
		for _, message, err := ws.Read(ctx); err == nil; _, message, err = ws.Read(ctx) {
			count.Add(int64(bytes.Count(message, filler)))
			if d.hasPing(message) {
				_ = ws.Write(ctx, websocket.MessageBinary, []byte(d.pong)) // the next Read sees a failure
			}
		}
	}()
	return nil
}
