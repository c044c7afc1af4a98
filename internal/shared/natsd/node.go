package natsd

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// Node is one node of a cluster. It runs the file that Stock writes, as a stock nats-server would, and looks after itself.
type Node struct {
	File     string
	Identity *enrol.Keeper // in the directory that File names
	Log      *slog.Logger
	Ready    func()
}

func readFile(path string) (*server.Options, error) {
	options, err := server.ProcessConfigFile(path)
	if err != nil {
		return nil, fault.New("pass the output of `saltgate ca nats-config` as --file", "%s: %w", path, err)
	}
	options.NoSigs, options.DisableJetStreamBanner = true, true
	return options, nil
}

func (n Node) options() (*server.Options, error) { return readFile(n.File) }

// Run serves until ctx ends.
func (n Node) Run(ctx context.Context) error {
	k := &keeper{options: n.options, log: n.Log}
	loaded := n.inputs()
	if err := k.start(); err != nil {
		return fault.WithHint(err, "check that the node's addresses are free, and that its disk has room")
	}
	defer k.Stop()
	tasks := task.NewGroup(ctx)
	defer tasks.Stop()
	tasks.Go(k.Run, n.Identity.Run, n.migrate)
	n.Log.Info("NATS node is running", "name", k.current.Load().Name())
	n.Ready()
	for range retry.Ticks(ctx, time.Second) {
		if now := n.inputs(); now != loaded {
			loaded = now
			n.reload(k.current.Load())
		}
	}
	return nil
}

func (n Node) migrate(ctx context.Context) {
	err := Migration{File: n.File, Self: n.Identity.Current, Log: n.Log}.Run(ctx)
	if err != nil && ctx.Err() == nil {
		n.Log.Error("cannot bring in the streams of an earlier release", fault.Attr(err))
	}
}

// inputs changes with the node's file and with its certificate.
type inputs struct {
	modified int64
	serial   string
}

func (n Node) inputs() inputs {
	now := inputs{serial: n.Identity.Current().Chain[0].SerialNumber.String()}
	if info, err := os.Stat(n.File); err == nil {
		now.modified = info.ModTime().UnixNano()
	}
	return now
}

func (n Node) reload(running *server.Server) {
	options, err := n.options()
	if err == nil {
		err = running.ReloadOptions(options)
	}
	if err != nil {
		n.Log.Error("the node keeps its old settings and certificate", fault.Attr(fault.WithHint(err, "mend the file, or restart the node")))
		return
	}
	n.Log.Info("the node has read its file and certificate again", "expires", n.Identity.Current().Chain[0].NotAfter)
}
