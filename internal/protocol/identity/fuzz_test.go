package identity_test

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

// FuzzIdentity reads its input as a URI, an id, a certificate, and each file of
// an identity.
func FuzzIdentity(f *testing.F) {
	ca := testca.New(f)
	dir, other := testca.Save(f, ca.Issue(f, web)), testca.New(f).Issue(f, gateway)
	files, err := filepath.Glob(filepath.Join(testca.Save(f, other), "*"))
	check(f, err)
	for i, file := range files {
		text, err := os.ReadFile(file)
		check(f, err)
		f.Add(text, uint8(i))
	}
	f.Add(append(other.Chain[0].Raw, ca.Signer.Cert.Raw...), uint8(0))
	for _, id := range oddIDs {
		f.Add([]byte(identity.NewName(identity.Minion, "", id).URI().String()), uint8(0))
	}
	f.Fuzz(func(t *testing.T, data []byte, which uint8) {
		name := identity.NewName(identity.Minion, "", string(data))
		if u, err := url.Parse(string(data)); err == nil {
			if found, err := identity.NameIn([]*url.URL{u}); err == nil {
				name = found
			}
		}
		if name.Check() == nil {
			u, err := url.Parse(name.URI().String())
			check(t, err)
			if again, err := identity.NameIn([]*url.URL{u}); again != name || err != nil {
				t.Errorf("%s came back as %s, %v", name, again, err)
			}
		}

		if chain, err := identity.ParseChain([][]byte{data}); err == nil {
			if name, err := ca.Trust.Issued(chain); err == nil {
				t.Errorf("%s was never issued", name)
			}
		}

		path := filepath.Join(dir, filepath.Base(files[int(which)%len(files)]))
		check(t, os.Rename(path, path+".whole"))
		check(t, os.WriteFile(path, data, 0o600))
		cred, err := identity.Load(dir)
		check(t, os.Remove(path))
		check(t, os.Rename(path+".whole", path))
		if err == nil && (cred.Name != web || !cred.Key.PublicKey.Equal(cred.Chain[0].PublicKey)) {
			t.Errorf("loaded %+v", cred)
		}
	})
}
