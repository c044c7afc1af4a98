package main

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// coderServer is the least that a gateway on coder/websocket would need: one goroutine that reads each connection.
// Its handler returns, which frees the HTTP server's share of memory.
func coderServer(address string, config *tls.Config) (broadcast, error) {
	listener, err := tls.Listen("tcp", address, config)
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	var mu sync.Mutex
	var conns []*websocket.Conn
	serve := func(conn *websocket.Conn) {
		for {
			if _, _, err := conn.Read(ctx); err != nil {
				return
			}
			_ = conn.Write(ctx, websocket.MessageBinary, []byte("welcome")) // the next Read sees a failure
		}
	}
	accept := func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		conns = append(conns, conn)
		go serve(conn) // ends with the connection
	}
	server := &http.Server{Handler: http.HandlerFunc(accept), ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends with the process
	return func(message []byte) error {
		mu.Lock()
		defer mu.Unlock()
		for _, conn := range conns {
			if err := conn.Write(ctx, websocket.MessageBinary, message); err != nil {
				return err
			}
		}
		return nil
	}, nil
}
