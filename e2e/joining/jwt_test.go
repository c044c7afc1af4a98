package joining

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/cloud"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const audience = "saltgate"

func pod(account, name string) cloud.Claims {
	return cloud.Claims{
		Claims:     jwt.Claims{Subject: "system:serviceaccount:salt:" + account},
		Kubernetes: map[string]map[string]string{"pod": {"name": name}},
	}
}

// cluster is a Kubernetes cluster, whose keys are discovered.
type cluster struct {
	*cloud.Issuer
	site *site
}

func (s *site) cluster() cluster {
	c := cluster{cloud.NewIssuer(s), s}
	s.Write(s.Path("cluster.pem"), c.Root)
	return c
}

func (c cluster) rule(account, more string) string {
	return fmt.Sprintf(
		`  - {issuer: %q, issuer-ca: cluster.pem, audience: %s, claims: {sub: "system:serviceaccount:salt:%s"}, `+
			`id: "{kubernetes.io/pod/name}", %s}`+"\n",
		c.URL,
		audience,
		account,
		more,
	)
}

// flags are those of a pod that has been given such a token.
func (c cluster) flags(claims cloud.Claims, audience string) []string {
	claims.Audience = jwt.Audience{"another", audience}
	path := c.site.Path("tokens", rand.Text())
	c.site.Write(path, c.Token(claims))
	return []string{"--jwt-file", path}
}

func TestJWT(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	k8s, provider := s.cluster(), cloud.NewIssuer(t)
	const google, tenant = "https://accounts.google.invalid", "https://sts.windows.invalid/tenant/"
	s.Write(s.Path("keys.json"), provider.KeySet)
	s.Write(s.Path("provider.pem"), provider.Root)
	s.start("jwt:\n" + k8s.rule("web*", "replace: false") + k8s.rule("db", "") + k8s.rule("node", "ephemeral: 10s") + k8s.rule("ops", "role: admin") + fmt.Sprintf(
		`  - {issuer: %q, keys: %q, issuer-ca: provider.pem, audience: saltgate,
     claims: {google/compute_engine/project_id: shop}, id: "{google/compute_engine/instance_name}"}
  - {issuer: %q, keys: keys.json, audience: saltgate, claims: {xms_mirid: "/subscriptions/shop/*"}, id: "{xms_mirid:last}"}
  - {issuer: %[3]q, keys: keys.json, audience: saltgate, claims: {xms_az_rid: "/subscriptions/farm/*/virtualMachines/*"}, id: "{xms_az_rid:last}"}
  - {issuer: %[3]q, keys: keys.json, audience: saltgate, claims: {xms_az_rid: "/subscriptions/farm/*/virtualMachineScaleSets/*"},
     id: "{xms_az_rid:last}-{#key}"}
`,
		google,
		provider.URL+"/keys",
		tenant,
	))

	for _, source := range []struct {
		name   string
		issuer *cloud.Issuer
		claims func(owner, host string) cloud.Claims
		owner  string
		flags  func(*cloud.Issuer, cloud.Claims, string) []string
	}{
		{"kubernetes", k8s.Issuer, func(owner, host string) cloud.Claims {
			c := pod(owner, host)
			c.Issuer = k8s.URL
			return c
		}, "web", func(i *cloud.Issuer, c cloud.Claims, audience string) []string {
			return cluster{i, s}.flags(c, audience)
		}},
		{"gcp", provider, func(owner, host string) cloud.Claims {
			return cloud.Claims{
				Claims: jwt.Claims{Issuer: google, Subject: "1234567890"},
				Google: map[string]map[string]string{"compute_engine": {"project_id": owner, "instance_name": host}},
			}
		}, "shop", func(i *cloud.Issuer, c cloud.Claims, audience string) []string {
			return []string{"--gcp", "--audience", audience, "--metadata-url", i.GCP(c)}
		}},
		{"azure", provider, func(owner, host string) cloud.Claims {
			return cloud.Claims{
				Claims:   jwt.Claims{Issuer: tenant, Subject: "object-of-" + host},
				Resource: "/subscriptions/" + owner + "/resourcegroups/web/providers/Microsoft.Compute/virtualMachines/" + host,
			}
		}, "shop", func(i *cloud.Issuer, c cloud.Claims, audience string) []string {
			return []string{"--azure", "--audience", audience, "--metadata-url", i.Azure(c)}
		}},
	} {
		s.step(t, source.name, func(t *testing.T, s *site) {
			m := s.host(source.name + "-1")
			good := source.claims(source.owner, m.ID)
			elsewhere, expired, forger := good, good, provider
			elsewhere.Issuer = "https://elsewhere.invalid"
			expired.IssuedAt = jwt.NewNumericDate(time.Now().Add(-2 * time.Hour))
			if source.issuer == provider {
				forger = k8s.Issuer
			}
			for cause, flags := range map[string][]string{
				"vault":                source.flags(source.issuer, good, "vault"),
				elsewhere.Issuer:       source.flags(source.issuer, elsewhere, audience),
				"the token's claim":    source.flags(source.issuer, source.claims("rival", m.ID), audience),
				"expired":              source.flags(source.issuer, expired, audience),
				"no key of its issuer": source.flags(forger, good, audience),
			} {
				labtest.Refused(t, s.join(m, flags...), cause)
			}
			s.joined(m, source.flags(source.issuer, good, audience)...)
			labtest.Refused(t, s.join(s.host(m.ID), source.flags(source.issuer, good, audience)...), "enrolled already")
		})
	}

	s.step(t, "events wait for a master", func(_ *testing.T, s *site) {
		s.addMaster("")
		s.awaitEvent("kubernetes-1", "enrolled", map[string]string{"by": "jwt", "issuer": k8s.URL, "subject": pod("web", "").Subject})
		s.Admin("ca", "revoke", "gcp-1", "--reason", "stolen")
		s.awaitEvent("gcp-1", "removed", map[string]string{"by": "jwt", "issuer": google, "reason": "stolen"})
		s.wantEventsOnce()
	})

	s.step(t, "Azure machines that share an identity", func(t *testing.T, s *site) {
		flags := func(machine string) []string {
			const providers = "/subscriptions/farm/resourcegroups/web/providers/"
			return []string{"--azure", "--audience", audience, "--metadata-url", provider.Azure(cloud.Claims{
				Claims:   jwt.Claims{Issuer: tenant, Subject: "object-of-the-identity"},
				Resource: providers + "Microsoft.ManagedIdentity/userAssignedIdentities/shared",
				Machine:  providers + "Microsoft.Compute/" + machine,
			})}
		}
		s.joined(s.host("vm-1"), flags("virtualMachines/vm-1")...)
		s.joined(s.host("vm-2"), flags("virtualMachines/vm-2")...)

		alike := flags("virtualMachineScaleSets/set")
		idAfterJoin := func(m *lab.Minion) string {
			r := s.join(m, alike...)
			id := regexp.MustCompile(`"set-[0-9a-f]{12}"`).FindString(r.Out)
			if r.Status != 0 || id == "" {
				t.Fatalf("%+v", r)
			}
			return id
		}
		first, second := s.host("first"), s.host("second")
		id := idAfterJoin(first)
		if idAfterJoin(second) == id {
			t.Errorf("both are %s", id)
		}
		s.Check(os.Remove(filepath.Join(first.ShimDir, identity.CertFile))) // as if the reply had been lost
		if again := idAfterJoin(first); again != id {
			t.Errorf("a retry turned %s into %s", id, again)
		}
	})

	s.step(t, "a pod whose node has rebooted", func(t *testing.T, s *site) {
		issued := func(ago time.Duration) []string {
			c := pod("db", "db-0")
			c.IssuedAt = jwt.NewNumericDate(time.Now().Add(-ago))
			return k8s.flags(c, audience)
		}
		first := issued(20 * time.Minute)
		old := s.joined(s.host("db-0"), first...)
		labtest.Refused(t, s.join(s.host("db-0"), first...), "with this identity token")
		s.joined(s.host("db-0"), issued(10*time.Minute)...)
		labtest.Refused(t, s.Try(s.Shim, "rekey", "--dir", old.ShimDir), "another key")
	})

	s.step(t, "a node that was away for longer than it may be", func(_ *testing.T, s *site) {
		booted := func(ago time.Duration) []string {
			c := pod("node", "node-1")
			c.IssuedAt = jwt.NewNumericDate(time.Now().Add(-ago))
			return k8s.flags(c, audience)
		}
		m := s.joined(s.host("node-1"), booted(time.Minute)...)
		s.awaitRemoved(m.ID)
		s.joined(m, booted(0)...)
		if e := s.roster()[m.ID]; e.State != "active" {
			s.Errorf("its entry is %+v", e)
		}
	})

	s.step(t, "admin", func(t *testing.T, s *site) {
		login := func(account string) lab.Result {
			return s.Try(s.service("login", s.Path("ops"), k8s.flags(pod(account, "ops-1"), audience)...)...)
		}
		labtest.Refused(t, login("web"), "the token's claim")
		if r := login("ops"); r.Status != 0 {
			t.Fatalf("%+v", r)
		}
		s.Run(s.Saltgate, "ca", "inspect", "azure-1", "--dir", s.Path("ops"))
	})
}
