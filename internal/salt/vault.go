package salt

import (
	"encoding/base64"
	"slices"
	"strings"
)

// withVaultSignature signs the id anew in a call of a vault runner. The minion has signed it with its own key, and the
// runner checks that against the key that the master has accepted, which is m's. Only the id that the request goes
// under is ever signed, so a call for another id fails that check.
func (m *Minion) withVaultSignature(id string, load Map) Map {
	if load.Get("cmd").Text() != "minion_runner" || !strings.HasPrefix(load.Get("fun").Text(), "vault.") {
		return load
	}
	raw, err := Algos{}.sign(m.key, []byte(id))
	if err != nil {
		return load // the runner refuses it
	}
	signature := Str(base64.StdEncoding.EncodeToString(raw))
	arguments := slices.Collect(load.Get("arg").Items())
	if len(arguments) > 1 && arguments[0].Text() == id { // as Salt 3006 passes them
		arguments[1] = signature
	}
	for i, argument := range arguments {
		named, err := ParseMap(argument)
		if err == nil && named.Get("signature") != nil {
			arguments[i] = named.With("signature", signature).Pack()
		}
	}
	return load.With("arg", List(arguments...))
}
