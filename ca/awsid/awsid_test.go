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

// A certificate that was pasted under the wrong region would let one region's documents pass for another's.
func TestOnlyAPartitionSharesACertificate(t *testing.T) {
	regions := map[string]string{}
	for region, certs := range signers() {
		other := regions[string(certs[0].Raw)]
		if other != "" && !strings.HasPrefix(region, "cn-") && !strings.HasPrefix(region, "us-gov-") {
			t.Errorf("%s has the certificate of %s", region, other)
		}
		regions[string(certs[0].Raw)] = region
	}
	for _, region := range []string{"ap-southeast-5", "ap-southeast-6", "ap-southeast-7", "ap-east-2", "mx-central-1", "eusc-de-east-1"} {
		if signers()[region] == nil {
			t.Errorf("%s has no certificate", region)
		}
	}
}

func TestEachPartitionHasItsDomain(t *testing.T) {
	for region, want := range map[string]string{
		"us-east-1":      "https://ec2.us-east-1.amazonaws.com",
		"us-gov-west-1":  "https://ec2.us-gov-west-1.amazonaws.com",
		"cn-north-1":     "https://ec2.cn-north-1.amazonaws.com.cn",
		"eusc-de-east-1": "https://ec2.eusc-de-east-1.amazonaws.eu",
	} {
		if got := Endpoint("ec2", region); got != want {
			t.Errorf("got %s, want %s", got, want)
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
