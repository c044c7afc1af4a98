package ca

import (
	"testing"
)

func TestAPasswordEncryptsKeysThatWereInClear(t *testing.T) {
	bare := Dir{Path: t.TempDir()}
	if err := bare.Init(t.Context(), nil, Root{}, ""); err != nil {
		t.Fatal(err)
	}
	locked := Dir{Path: bare.Path, Password: "!Secret-123456"}
	for _, want := range []int{3, 0} {
		if files, err := locked.encryptKeys(); len(files) != want || err != nil {
			t.Fatalf("encrypted %q, want %d files: %v", files, want, err)
		}
	}
	for _, name := range []string{rootKeyFile, signerFile, storeKeyFile} {
		if _, err := bare.ecKey(name); err == nil {
			t.Errorf("%s opens with no password", name)
		}
	}
	trust, err := locked.Trust()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := locked.signer(trust); err != nil {
		t.Error(err)
	}
	if err := locked.Rotate(Root{}, ""); err != nil {
		t.Error(err)
	}
}
