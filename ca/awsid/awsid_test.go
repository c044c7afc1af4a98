package awsid

import (
	"errors"
	"strings"
	"testing"
)

func TestEveryBuiltInCertificateLoads(t *testing.T) {
	if want := strings.Count(regionsPEM, "BEGIN CERTIFICATE"); len(signers()) != want || want == 0 {
		t.Errorf("%d of %d regions have a certificate", len(signers()), want)
	}
	for region := range signers() {
		if !RegionForm.MatchString(region) {
			t.Errorf("no document could name the region %q", region)
		}
	}
}

func TestOnlyAQueryOverTheChallengeGoesToSTS(t *testing.T) {
	const good = "Action=GetCallerIdentity&X-Amz-SignedHeaders=host%3Bx-saltgate-challenge&X-Amz-Signature=00"
	if _, err := parseQuery(good); err != nil {
		t.Fatal(err)
	}
	for _, query := range []string{
		"", good + "&Action=AssumeRole", good + "&RoleArn=x", good + "&%zz",
		strings.Replace(good, "GetCallerIdentity", "GetSessionToken", 1), strings.Replace(good, "%3Bx-saltgate-challenge", "", 1),
	} {
		if _, err := parseQuery(query); !errors.Is(err, ErrUnproved) {
			t.Errorf("%q gave %v", query, err)
		}
	}
}

func FuzzVerify(f *testing.F) {
	f.Add([]byte(`{"accountId":"111122223333","instanceId":"i-0a","region":"eu-west-1"}`), make([]byte, 128))
	f.Fuzz(func(t *testing.T, text, signature []byte) {
		if d, err := Verify(text, signature, nil); err == nil {
			t.Errorf("%+v passed for signed by AWS", d)
		}
	})
}
