package salt

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
)

// Finger is Salt's SHA-256 fingerprint of a PEM key, as master_finger holds it.
func Finger(pem []byte) string {
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(string(pem), "\r", "")), "\n")
	var body string
	if len(lines) > 2 {
		body = strings.Join(lines[1:len(lines)-1], "\n") + "\n"
	}
	return fingerOf([]byte(body))
}

// WholeFinger is what `salt-key -f` of Salt 3008 shows for a minion's key. It covers the first and last lines too.
func WholeFinger(pem []byte) string { return fingerOf(bytes.TrimSpace(pem)) }

func fingerOf(text []byte) string {
	return strings.ReplaceAll(fmt.Sprintf("% x", sha256.Sum256(text)), " ", ":")
}
