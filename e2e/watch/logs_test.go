package watch

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestLogsFollowAJobAndHoldNoSecret(t *testing.T) {
	l := labtest.New(t)
	flags := []string{"--log-level", "debug", "--log-format", "json"}
	pillar, argument, password := rand.Text(), rand.Text(), rand.Text()
	l.SetPillar(labtest.Fleet, "secret: "+pillar+"\n")
	l.StartCA(append(flags, "--page-listen", l.Addr(), "--page-password", password)...)
	gateway, master := l.AddGateway(append(flags, "--plain-http")...), l.AddMaster(flags...)
	l.Proxy(l.URL, gateway)
	web := l.NewMinion(labtest.Fleet, "web1", "").Join()
	web.Shim.Args = append(web.Shim.Args, flags...)
	web.Start()
	l.Settle()
	if got := master.Command("web1", "pillar.items")["web1"]; !strings.Contains(got, pillar) {
		t.Fatalf("the pillar is %s", got)
	}
	jid := master.Async("web1", "test.echo", argument)

	type line struct{ Msg, JID string }
	for p, steps := range map[*lab.Process][]string{
		master.Bridge: {"job queued", "return taken"}, gateway.Process: {"job offered"}, web.Shim: {"job delivered", "return taken"},
	} {
		l.Until(p.Name+" has logged the job", func() error {
			var got []string
			for text := range strings.Lines(p.Log()) {
				if strings.HasSuffix(text, "\n") && lab.Decode[line](l, text).JID == jid {
					got = append(got, lab.Decode[line](l, text).Msg)
				}
			}
			slices.Sort(got)
			return lab.Unless(slices.Equal(got, steps), "it has %q", got)
		})
	}
	key := strings.Split(read(l, filepath.Join(web.ShimDir, "key.pem")), "\n")[2]
	for _, p := range []*lab.Process{l.Centre, gateway.Process, master.Bridge, web.Shim} {
		for _, secret := range []string{pillar, argument, password, key, "sg1_", "PRIVATE KEY"} {
			if strings.Contains(p.Log(), secret) {
				t.Errorf("%s has logged %s", p.Name, secret)
			}
		}
	}
}

func TestABadReloadKeepsTheOld(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	config := l.Path("gateway.yaml")
	l.Write(config, "log-level: info\n")
	l.StartCA()
	g := l.AddGateway("--config", config)
	for text, cause := range map[string]string{
		"log-level: warn\nlisten-on: x\n":         `no setting "listen-on"`,
		"log-level: warn\ntrusted-proxy: [lan]\n": "is not a network",
		"log-level: warn\nmetrics-listen: 4691\n": "is not an address to listen on",
	} {
		l.Write(config, text)
		labtest.Refused(t, l.Try(l.Saltgate, "config", "check", config), cause)
		g.Signal(syscall.SIGHUP)
		g.Says(strings.ReplaceAll(cause, `"`, `\"`))
	}
	l.Write(config, "log-level: debug\nregion: eu\n")
	l.Run(l.Saltgate, "config", "check", config)
	g.Signal(syscall.SIGHUP)
	g.Says("log-level=DEBUG")
	g.Says("settings=[region]")
	if strings.Count(g.Log(), "the settings are reloaded") != 1 {
		t.Errorf("a bad file was taken up:\n%s", g.Log())
	}

	l.Check(os.Truncate(filepath.Join(g.Dir, "cert.pem"), 100))
	g.Says("is unusable")
	web := l.NewMinion(labtest.Fleet, "web1", "").Join("--url", g.URL())
	web.Shim.Start()
	web.Shim.Says("gateway=gw1")
}

func TestABadCertificateOfThePageKeepsTheOld(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.StartCA()
	address, pem := l.Addr(), l.Path("page.pem")
	l.Write(pem, read(l, l.Path("centre/admin/cert.pem"))+read(l, l.Path("centre/admin/key.pem")))
	page := l.Daemon("page", l.Saltgate, "page", "--dir", l.CADir, "--page-listen", address, "--page-cert", pem).Start()
	l.AwaitStatus("https://"+address, 401)
	l.Write(pem, "half a file")
	l.Until("it has tried the new file", func() error {
		if status := lab.Get("https://" + address + "/assets/page.css"); status != 401 {
			t.Fatalf("the page answers %d", status)
		}
		return lab.Unless(strings.Contains(page.Log(), "the old certificate stays"), "it has not")
	})
}
