package lab

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// Node is one stock nats-server.
type Node struct {
	*Process
	URL, StoreDir string
	Health        string // URL that answers 200 once it has caught up
}

// StartCluster runs three stock NATS nodes as the manual says to. The CA must
// exist in CADir, and need not be running.
func (l *Lab) StartCluster(fleets ...string) (nodes []Node) {
	l.Helper()
	l.Check(goBuild(context.Background(), l.Path("nats-server"), "github.com/nats-io/nats-server/v2"))
	routes := []string{l.Addr(), l.Addr(), l.Addr()}
	for i, route := range routes {
		name, addr := fmt.Sprint("nats", i+1), l.Addr()
		dir := l.Path(name)
		monitor := l.Port()
		node := Node{URL: "tls://" + addr, StoreDir: filepath.Join(dir, "store"), Health: "http://" + loopback(monitor) + "/healthz"}
		l.Admin("ca", "issue", "--offline", "--role", "nats", "--id", name, "--host", "127.0.0.1", "--out", dir)
		l.Write(dir+".conf", l.Admin("ca", "nats-config", "--name", name, "--node-listen", addr, "--cluster-listen", route,
			"--route", strings.Join(routes, ","), "--store-dir", node.StoreDir, "--identity-dir", dir, "--fleets", strings.Join(fleets, ",")))
		node.Process = l.Daemon(name, l.Path("nats-server"), "-c", dir+".conf", "-m", fmt.Sprint(monitor)).Start()
		nodes = append(nodes, node)
	}
	return nodes
}

// URLs is the value of --nats-url for a part that is nearest to nodes[near].
func URLs(nodes []Node, near int) string {
	var urls []string
	for i := range nodes {
		urls = append(urls, nodes[(near+i)%len(nodes)].URL)
	}
	return strings.Join(urls, ",")
}
