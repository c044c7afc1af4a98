package enrol_test

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

var sample = enrol.Token{
	Secret: secret, Root: [32]byte{1}, Realm: "realm", Role: identity.Minion, ID: "web",
	Addresses: identity.Addresses{URLs: []string{"https://salt.example.com"}},
}

func TestATokenSurvivesBeingPasted(t *testing.T) {
	text := sample.Encode()
	for _, pasted := range []string{
		text, " " + text + "\r\n", text[:40] + "\r\n  " + text[40:],
		"“" + text + "”", "`" + text + "`", `"` + text + `"`, "\ufeff" + text + "\r\n",
	} {
		if got, err := enrol.ParseToken(pasted); err != nil || !reflect.DeepEqual(got, sample) {
			t.Errorf("%q gave %+v, %v", pasted, got, err)
		}
	}
}

func TestADamagedTokenIsRefusedAndNotRepeated(t *testing.T) {
	text := sample.Encode()
	for i := range len(text) - 1 { // the last letter has bits to spare
		other := "A"
		if text[i] == 'A' {
			other = "B"
		}
		for _, bad := range []string{text[:i], text[:i] + text[i+1:], text[:i] + other + text[i+1:]} {
			if _, err := enrol.ParseToken(bad); fault.Hint(err) == "" || strings.Contains(err.Error(), text[4:12]) {
				t.Errorf("%q gave %v", bad, err)
			}
		}
	}
}

// FuzzToken reads its input as a token, as what a token holds under a right
// checksum, and as a gateway's URL.
func FuzzToken(f *testing.F) {
	f.Add([]byte(sample.Encode()))
	f.Add(pack.Encode(sample))
	f.Add([]byte("https://[::1]:443/salt/"))
	f.Fuzz(func(t *testing.T, data []byte) {
		summed := binary.BigEndian.AppendUint32(data[:len(data):len(data)], crc32.ChecksumIEEE(data))
		for _, text := range []string{string(data), "sg1_" + base64.RawURLEncoding.EncodeToString(summed)} {
			if token, err := enrol.ParseToken(text); err == nil {
				if again, err := enrol.ParseToken(token.Encode()); err != nil || again.Encode() != token.Encode() {
					t.Errorf("%+v came back as %+v, %v", token, again, err)
				}
			}
		}
		if base := string(data); tunnel.CheckURL(base) == nil {
			if u, err := url.Parse(strings.TrimRight(base, "/") + wire.ConnectPath); err != nil || !strings.HasSuffix(u.Path, wire.ConnectPath) {
				t.Errorf("%q cannot take a path: %v", base, err)
			}
		}
	})
}
