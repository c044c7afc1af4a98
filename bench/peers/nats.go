package main

import (
	"crypto/tls"
	"errors"
	"net/netip"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// natsServer publishes from within the process, which costs it least.
func natsServer(address string, config *tls.Config) (broadcast, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	s, err := server.NewServer(&server.Options{
		Host:          at.Addr().String(),
		Port:          server.RANDOM_PORT,
		NoSigs:        true,
		NoLog:         true,
		WriteDeadline: time.Minute,
		Websocket: server.WebsocketOpts{
			Host:             at.Addr().String(),
			Port:             int(at.Port()),
			TLSConfig:        config,
			HandshakeTimeout: time.Minute,
			AuthTimeout:      60,
		},
	})
	if err != nil {
		return nil, err
	}
	s.Start()
	if !s.ReadyForConnections(time.Minute) {
		return nil, errors.New("nats-server did not start")
	}
	conn, err := nats.Connect("", nats.InProcessServer(s))
	return func(message []byte) error { return conn.Publish("jobs", message) }, err
}
