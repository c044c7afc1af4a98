package lab

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// Node is one server of a NATS cluster.
type Node struct {
	*Process
	Dir, File     string // of its identity, and its configuration
	URL, StoreDir string
	Health        string // URL that answers 200 once it has caught up

	addr, route, monitor string
}

// StartCluster runs three NATS nodes as the manual says to, of which the last is a stock nats-server. The CA must exist
// in CADir, and need not be running.
func (l *Lab) StartCluster() []Node {
	l.Helper()
	return l.startCluster(1)
}

// StartStockCluster is StartCluster with only stock nats-servers.
func (l *Lab) StartStockCluster() []Node {
	l.Helper()
	return l.startCluster(3)
}

func (l *Lab) startCluster(stock int) (nodes []Node) {
	l.Helper()
	l.Check(goBuild(context.Background(), l.Path("nats-server"), "github.com/nats-io/nats-server/v2"))
	l.routes = []string{l.Addr(), l.Addr(), l.Addr()}
	for i, route := range l.routes {
		node := l.NewNode(fmt.Sprint("nats", i+1), route)
		if i >= len(l.routes)-stock {
			node.Args = []string{l.Path("nats-server"), "-c", node.File}
		}
		node.Start()
		nodes = append(nodes, node)
	}
	return nodes
}

// NewNode configures a node of the cluster that listens for the others at route, and starts nothing.
func (l *Lab) NewNode(name, route string) Node {
	l.Helper()
	addr, monitor := l.Addr(), l.Addr()
	node := Node{Dir: l.Path(name), File: l.Path(name + ".conf"), URL: "tls://" + addr, Health: "http://" + monitor + "/healthz"}
	node.StoreDir, node.addr, node.route, node.monitor = filepath.Join(node.Dir, "store"), addr, route, monitor
	l.Admin("ca", "issue", "--offline", "--role", "nats", "--id", name, "--host", "127.0.0.1", "--out", node.Dir)
	node.Process = l.Daemon(name, l.Saltgate, "nats", "serve", "--file", node.File, "--dir", node.Dir, "--ca-addr", l.CAAddr)
	l.WriteNodeFile(node)
	return node
}

// WriteNodeFile gives a node the file that the lab's saltgate writes.
func (l *Lab) WriteNodeFile(node Node) {
	l.Helper()
	config := l.Admin("ca", "nats-config", "--name", node.Name, "--node-listen", node.addr, "--cluster-listen", node.route,
		"--route", strings.Join(l.routes, ","), "--store-dir", node.StoreDir, "--identity-dir", node.Dir)
	l.Write(node.File, fmt.Sprintf("%s\nhttp: %q\n", config, node.monitor))
}

// URLs is the value of --nats-url for a part that is nearest to nodes[near].
func URLs(nodes []Node, near int) string {
	var urls []string
	for i := range nodes {
		urls = append(urls, nodes[(near+i)%len(nodes)].URL)
	}
	return strings.Join(urls, ",")
}
