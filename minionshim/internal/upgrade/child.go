package upgrade

import (
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// roleVariable tells a shim that another has started it. Every release must read it alike.
const roleVariable = "_SALTGATE_ROLE"

type role string

const (
	roleTrial role = "trial"
	roleHeir  role = "heir" // it is confirmed, on a system where a process cannot become another program

	stopWithin = 10 * time.Second
)

// IsOnTrial reports whether an older program may yet take over again. This one must then store nothing that it could not read.
func IsOnTrial() bool { return role(os.Getenv(roleVariable)) == roleTrial }

// whileParentRuns ends a child's context when its standard input does. That works on every system, and also if the parent is killed.
func whileParentRuns(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if os.Getenv(roleVariable) != "" {
		go func() { // it ends with the parent, or with this process
			defer cancel()
			_, _ = io.Copy(io.Discard, os.Stdin)
		}()
	}
	return ctx, cancel
}

// child is another program, with this one's arguments.
type child struct {
	cmd   *exec.Cmd
	input io.Closer
	ended chan struct{}
}

func startChild(program string, as role) (*child, error) {
	cmd := exec.Command(program, os.Args[1:]...) //nolint:gosec,noctx // its hash is checked, and stop ends it
	// Only the parent speaks to systemd.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "NOTIFY_SOCKET=") })
	cmd.Env = append(cmd.Env, roleVariable+"="+string(as))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, childAttributes()
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{cmd, input, make(chan struct{})}
	release := tieToParent(cmd.Process)
	go func() {
		defer close(c.ended)
		defer release()
		_ = cmd.Wait() // ProcessState has it
	}()
	return c, nil
}

// stop returns once the child has ended.
func (c *child) stop() {
	c.input.Close()
	select {
	case <-c.ended:
	case <-time.After(stopWithin):
		c.kill()
		<-c.ended
	}
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill() // it may have ended this moment
}
