package clouds

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	issuer    = "https://kubernetes.default.svc.cluster.local" // a name only: nobody asks it
	namespace = "/namespaces/salt/"
)

// cluster is a Kubernetes API server with its default roles, and no nodes.
type cluster struct {
	*lab.Lab
	url, roots, admin string
	client            *http.Client
}

func startCluster(l *lab.Lab) *cluster {
	etcd, peer, port := "http://"+l.Addr(), "http://"+l.Addr(), fmt.Sprint(l.Port())
	c := &cluster{Lab: l, url: "https://127.0.0.1:" + port, roots: l.Path("kube", "apiserver.crt"), admin: rand.Text()}
	l.Daemon("etcd", "etcd", "--data-dir", l.Path("etcd"), "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer).Start()
	key, err := salt.NewRSAKey()
	l.Check(err)
	signer, users := l.Path("kube", "signer.pem"), l.Path("kube", "users.csv")
	l.Write(signer, string(key))
	l.Write(users, c.admin+",admin,admin,system:masters\n")
	server := l.Daemon("kube-apiserver", "kube-apiserver", "--etcd-servers", etcd, "--cert-dir", l.Path("kube"),
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--service-cluster-ip-range", "10.0.0.0/24", "--authorization-mode", "RBAC", "--token-auth-file", users,
		"--service-account-issuer", issuer, "--service-account-key-file", signer, "--service-account-signing-key-file", signer).Start()
	server.Says("Serving securely")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(labtest.Read(c.roots)))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true}
	c.client = &http.Client{Transport: transport, Timeout: lab.Patience}
	l.Until("the API server is ready", func() error {
		resp, err := c.client.Get(c.url + "/readyz")
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return lab.Unless(resp.StatusCode == http.StatusOK, "it answers %s", resp.Status)
	})
	return c
}

func (c *cluster) create(path, object string) string {
	c.Helper()
	req, err := http.NewRequest(http.MethodPost, c.url+path+"?fieldValidation=Strict", strings.NewReader(object))
	c.Check(err)
	req.Header = http.Header{"Authorization": {"Bearer " + c.admin}, "Content-Type": {"application/yaml"}}
	return send(c.Lab, c.client, req)
}

// apply creates every object of a shipped manifest.
func (c *cluster) apply(file string) {
	for object := range strings.SplitSeq(shipped(c.Lab, "kubernetes/"+file), "\n---\n") {
		var head struct {
			Version string `yaml:"apiVersion"`
			Kind    string
		}
		c.Check(yaml.Unmarshal([]byte(object), &head))
		plural := strings.NewReplacer("policys", "policies", "ingresss", "ingresses").Replace(strings.ToLower(head.Kind) + "s")
		switch {
		case head.Kind == "Namespace":
			c.create("/api/v1/namespaces", object)
		case head.Version == "v1":
			c.create("/api/v1"+namespace+plural, object)
		default:
			c.create("/apis/"+head.Version+namespace+plural, object)
		}
	}
}

// podToken makes a pod, and returns a file with what a kubelet would project into it. With no audience it is for the API server.
func (c *cluster) podToken(account, pod, audience string) string {
	c.create("/api/v1"+namespace+"pods",
		fmt.Sprintf("metadata: {name: %s}\nspec: {serviceAccountName: %s, containers: [{name: c, image: none}]}", pod, account))
	answer := c.create("/api/v1"+namespace+"serviceaccounts/"+account+"/token",
		fmt.Sprintf("spec: {audiences: [%s], expirationSeconds: 600, boundObjectRef: {apiVersion: v1, kind: Pod, name: %s}}", audience, pod))
	file := c.Path("tokens", pod)
	c.Write(file, lab.Decode[struct{ Status struct{ Token string } }](c.Lab, answer).Status.Token)
	return file
}

func TestPodsOfARealCluster(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "kube-apiserver", "etcd")
	l := labtest.NewWithStandIns(t)
	c := startCluster(l)
	for _, file := range []string{"ca.yaml", "gateway.yaml", "master.yaml"} {
		c.apply(file)
	}
	c.create("/api/v1"+namespace+"serviceaccounts", "metadata: {name: web}")
	rules := strings.NewReplacer(
		"https://kubernetes.default.svc/", c.url+"/", "/etc/cluster/ca.crt", c.roots, "/etc/cluster/token", c.podToken("saltgate-ca", "ca-0", ""),
	).Replace(shipped(l, "kubernetes/admission.yaml")) + `  - {<<: *pod, claims: {sub: "system:serviceaccount:salt:web"}, role: minion}` + "\n"
	if !strings.Contains(rules, "keys: "+c.url) {
		t.Fatalf("these rules would ask another host for the keys:\n%s", rules)
	}
	rulesFile := l.Path("admission.yaml")
	l.Write(rulesFile, strings.Replace(rules, "keys-token:", "# keys-token:", 1))
	l.StartCA("--admission", rulesFile)
	l.Populate(0)
	web := l.NewMinion(labtest.Fleet, "web-0", "")
	joinWith := func(token string) lab.Result { return web.TryJoin(noToken(l, "--jwt-file", token, "--wait", "0s")...) }
	token := c.podToken("web", web.ID, "saltgate")

	labtest.Step(t, l, "the cluster gives a stranger no keys", func() {
		if r := joinWith(token); r.Status == 0 {
			l.Fatalf("%+v", r)
		}
		l.Centre.Says("403 Forbidden")
		l.Centre.Says("`keys-token`")
	})

	l.Write(rulesFile, rules)
	l.Centre.Says("admission rules read again")
	labtest.Step(t, l, "other tokens are refused", func() {
		labtest.Refused(l, joinWith(c.podToken("web", "web-1", "")), "the audience")
		labtest.Refused(l, joinWith(c.podToken("saltgate-gateway", "not-a-minion", "saltgate")), "the token's claim sub")
	})

	labtest.Step(t, l, "a gateway, a bridge and a minion join", func() {
		part := func(command, account, pod string, flags ...string) []string {
			return append([]string{
				l.Saltgate, command, "--dir", l.Path(pod), "--ca-addr", l.CAAddr, "--root", l.Admin("ca", "fingerprint"),
				"--jwt-file", c.podToken(account, pod, "saltgate"),
			}, flags...)
		}
		gateway := l.Daemon("gateway-0", part("gateway", "saltgate-gateway", "gateway-0", "--listen", l.Addr(), "--drain", "1s")...)
		gateway.Start().Says("gateway is ready")
		awaitState(l, "gateway-0", record.Active)
		master := l.NewMaster(labtest.Fleet)
		master.Bridge.Args = part("bridge", "salt-master", "master-0", "--master-config", master.Dir)
		master.Daemon.Start()
		master.Bridge.Start()
		awaitState(l, "master-0", record.Active)
		if r := joinWith(token); r.Status != 0 {
			l.Fatalf("%+v", r)
		}
		master.AwaitPing(web.Start())
	})
}
