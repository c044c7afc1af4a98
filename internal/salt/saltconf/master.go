package saltconf

import (
	"cmp"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Master is what a bridge needs to know of its master.
type Master struct {
	RequestAddr    string
	PublishAddr    string
	PKIDir         string
	KeyDir         string // of accepted minions
	CacheDir       string
	ExtensionDir   string // of the modules that saltutil syncs
	PIDFile        string
	SockDir        string
	EventNetwork   string
	EventAddr      string
	OtherEventAddr string // if set, the event bus may be here instead
	FireAddr       string // takes events for the bus
	OtherFireAddr  string
	WorkerThreads  int // that serve minions' requests
	FIPS           bool
	Exposed        bool // it listens on more than loopback
	SharesSerials  bool // with another transport, so its jobs' numbers have gaps
	Options        Options
}

// LoadMaster reads the master's configuration in dir.
func LoadMaster(dir string) (Master, error) {
	o, err := Load(dir, "master")
	if err != nil {
		return Master{}, err
	}
	m := Master{
		PKIDir:        o.Path("pki_dir", "/etc/salt/pki/master"),
		CacheDir:      o.Path("cachedir", "/var/cache/salt/master"),
		PIDFile:       o.Path("pidfile", "/var/run/salt-master.pid"),
		EventNetwork:  "unix",
		SockDir:       o.Path("sock_dir", "/var/run/salt/master"),
		WorkerThreads: o.workers(),
		FIPS:          o.Bool("fips_mode", false),
		Options:       o,
	}
	m.EventAddr = filepath.Join(m.SockDir, "master_event_pub.ipc")
	m.FireAddr = filepath.Join(m.SockDir, "master_event_pull.ipc")
	m.KeyDir = filepath.Join(m.PKIDir, "minions")
	m.ExtensionDir = o.Path("extension_modules", "/var/cache/salt/master/extmods")
	if err := o.refuseUnsupported(); err != nil {
		return m, err
	}
	var transports map[string]map[string]yaml.Node
	_ = o.Decode("transport_opts", &transports) // anything else offers no transport
	zeromq, err := o.zeromq(transports["zeromq"], m.CacheDir)
	delete(transports, "zeromq")
	m.SharesSerials = len(transports) > 0 || !slices.Contains([]string{"", "zeromq"}, o.Text("transport"))
	if err != nil {
		return m, err
	}
	host := zeromq.Text("interface")
	ip := net.ParseIP(host)
	m.Exposed = !ip.IsLoopback() && host != "localhost"
	switch {
	case host == "", ip.Equal(net.IPv4zero):
		host = "127.0.0.1"
	case ip.IsUnspecified():
		host = "::1"
	}
	request, err1 := zeromq.port("ret_port", 4506)
	publish, err2 := zeromq.port("publish_port", 4505)
	events, err3 := o.port("tcp_master_pub_port", 4512)
	fire, err4 := o.port("tcp_master_pull_port", 4513)
	m.RequestAddr, m.PublishAddr = net.JoinHostPort(host, strconv.Itoa(request)), net.JoinHostPort(host, strconv.Itoa(publish))
	if o.Text("ipc_mode") == "tcp" {
		// Under ipv6, Salt 3007 and 3008 listen on ::1, and 3006 does not.
		m.EventNetwork, m.EventAddr = "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(events))
		m.FireAddr = net.JoinHostPort("127.0.0.1", strconv.Itoa(fire))
		if o.Bool("ipv6", false) {
			m.OtherFireAddr = net.JoinHostPort("::1", strconv.Itoa(fire))
			m.OtherEventAddr = net.JoinHostPort("::1", strconv.Itoa(events))
		}
	}
	return m, errors.Join(err1, err2, err3, err4)
}

func (o Options) refuseUnsupported() error {
	driver := o.Text("keys.cache_driver")
	switch {
	case o.Text("cluster_id") != "":
		return fault.New("remove cluster_id: masters behind Saltgate need share nothing",
			"%s: cluster_id makes this master part of a Salt cluster", o.File("cluster_id"))
	case driver != "" && driver != "localfs_key":
		return fault.New("remove keys.cache_driver",
			"%s: the key store %.40q keeps no key files, which the bridge writes", o.File("keys.cache_driver"), driver)
	case o.Int("max_minions") > 0:
		return fault.New("remove max_minions, and limit who joins with tokens",
			"%s: max_minions counts connections, and all of the fleet's minions share the bridge's", o.File("max_minions"))
	}
	return nil
}

// workers returns how many workers serve pillar. With Salt 3008's worker_pools that is one pool.
func (o Options) workers() int {
	const saltsDefault = 5
	var pools map[string]struct {
		Count    int      `yaml:"worker_count"`
		Commands []string `yaml:"commands"`
	}
	if o.Bool("worker_pools_enabled", true) {
		_ = o.Decode("worker_pools", &pools) // the master does not start with anything else
	}
	for _, command := range []string{"_pillar", "*"} {
		for _, pool := range pools {
			if slices.Contains(pool.Commands, command) {
				return max(pool.Count, 1)
			}
		}
	}
	if count := o.Int("worker_threads"); count > 0 {
		return count
	}
	return saltsDefault
}

// User is the user that the master runs as.
func (m *Master) User() string { return cmp.Or(m.Options.Text("user"), "root") }

// Started returns when the master last started, or the zero time if that is not known.
func (m *Master) Started() time.Time {
	path := m.EventAddr
	if m.EventNetwork != "unix" {
		path = m.PIDFile
	}
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// zeromq returns the settings of the master's ZeroMQ listener. Beside another
// transport it needs a sock_dir of its own, or the two take each other's
// publish_pull.ipc. Its sign-in events would then find no event bus.
func (o Options) zeromq(extra map[string]yaml.Node, cacheDir string) (Options, error) {
	apart := extra["sock_dir"].Value != "" || extra["ipc_mode"].Value != ""
	if name := o.Text("transport"); name != "" && name != "zeromq" && !apart {
		return nil, fault.New("add this to its configuration, and restart it: "+
			"transport_opts: {zeromq: {interface: 127.0.0.1, publish_port: 4705, ret_port: 4706, "+
			"sock_dir: "+strconv.QuoteToASCII(cacheDir)+", auth_events: False}}",
			"%s: the master's transport is %.16q, and the bridge needs ZeroMQ beside it, with a sock_dir of its own", o["transport"].file, name)
	}
	merged := Options{"interface": o["interface"], "ret_port": o["ret_port"], "publish_port": o["publish_port"]}
	for key, node := range extra {
		merged[key] = setting{&node, o["transport_opts"].file}
	}
	return merged, nil
}
