// Command peers runs one of the servers that the benchmark holds a gateway against.
// It is a module of its own, so that the product does not depend on them.
//
// Usage: peers KIND DIR ADDRESS, where DIR holds a gateway's identity. Each line of
// standard input, "COUNT SIZE", sends that many messages to every client.
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
)

// filler is what a message is made of. Clients count it.
const filler = 0xa5

type broadcast func(message []byte) error

func main() {
	if err := run(); !errors.Is(err, io.EOF) {
		log.Fatal(err)
	}
}

func run() error {
	servers := map[string]func(string, *tls.Config) (broadcast, error){
		"bare": bare, "coder": coderServer,
		"nats": natsServer, "centrifuge-lean": centrifugeServer(true), "centrifuge-quick": centrifugeServer(false),
	}
	if len(os.Args) != 4 || servers[os.Args[1]] == nil {
		return errors.New("usage: peers bare|coder|nats|centrifuge-lean|centrifuge-quick DIR ADDRESS")
	}
	config, err := mutualTLS(os.Args[2])
	if err != nil {
		return err
	}
	send, err := servers[os.Args[1]](os.Args[3], config)
	for err == nil {
		fmt.Println("ready")
		var count, size int
		_, err = fmt.Scanln(&count, &size)
		for message := bytes.Repeat([]byte{filler}, size); err == nil && count > 0; count-- {
			err = send(message)
		}
	}
	return err
}

// mutualTLS is a gateway's: its key and chain, TLS 1.3, and no resumption.
func mutualTLS(dir string) (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))
	if err != nil {
		return nil, err
	}
	root, err := os.ReadFile(filepath.Join(dir, "root.pem"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(root)
	return &tls.Config{
		Certificates: []tls.Certificate{cert}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: roots,
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	}, err
}
