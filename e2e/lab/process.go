package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Process is a daemon that can be stopped and started again. It leads a group,
// as Salt forks, and signals go to that group alone.
type Process struct {
	Name string
	Args []string
	lab  *Lab
	log  string

	mu    sync.Mutex
	cmd   *exec.Cmd
	ended chan struct{}
}

func command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SALTGATE_") || strings.HasPrefix(v, "AWS_") })
	// With these, the AWS SDK finds no real account and asks no metadata service.
	cmd.Env = append(
		cmd.Env,
		"GORACE=atexit_sleep_ms=0",
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=lab",
		"AWS_SECRET_ACCESS_KEY=lab",
		"AWS_CONFIG_FILE="+os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE="+os.DevNull,
	)
	cmd.SysProcAttr = ownGroup()
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// Daemon returns a process that has not been started.
func (l *Lab) Daemon(name string, args ...string) *Process {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &Process{Name: name, Args: args, lab: l, log: l.Path(fmt.Sprintf("%d-%x.log", len(l.processes), name[:min(len(name), 20)]))}
	l.processes = append(l.processes, p)
	return p
}

// Start runs the process, which must not be running.
func (p *Process) Start() *Process {
	p.lab.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	log, err := os.OpenFile(p.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	p.lab.Check(err)
	defer log.Close()
	cmd, ended := command(context.Background(), p.Args), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	p.lab.Check(cmd.Start())
	p.cmd, p.ended = cmd, ended
	go func() {
		defer close(ended)
		_ = cmd.Wait()
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its children, if it left any
	}()
	return p
}

func (p *Process) current() (*exec.Cmd, chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cmd, p.ended
}

// Running reports whether the process has been started and has not ended.
func (p *Process) Running() bool {
	cmd, ended := p.current()
	select {
	case <-ended:
		return false
	default:
		return cmd != nil
	}
}

// PID is the id of the process and of its group.
func (p *Process) PID() int {
	cmd, _ := p.current()
	return cmd.Process.Pid
}

// Signal sends sig to the process and its children, if it is running.
func (p *Process) Signal(sig syscall.Signal) {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), sig)
	}
}

// Kill ends the process with no warning.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	if p.Running() {
		_, ended := p.current()
		<-ended
	}
}

// Stop sends SIGTERM, and returns the exit status.
func (p *Process) Stop() int {
	p.lab.Helper()
	if p.Running() {
		_ = syscall.Kill(p.PID(), syscall.SIGTERM)
	}
	return p.Wait()
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.lab.Helper()
	cmd, ended := p.current()
	select {
	case <-ended:
	case <-time.After(Patience):
		p.lab.Fatalf("%s did not end", p.Name)
	}
	return cmd.ProcessState.ExitCode()
}

// Log is all that the process has printed, in all its runs.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// Says waits until the process has printed text.
func (p *Process) Says(text string) {
	p.lab.Helper()
	p.lab.Until(fmt.Sprintf("%s says %q", p.Name, text), func() error { return Unless(strings.Contains(p.Log(), text), "it has not") })
}

// Result is what a command did.
type Result struct {
	Out, Err string
	Status   int
}

// Try runs a command to its end.
func (l *Lab) Try(args ...string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), 4*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := command(ctx, args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return Result{strings.TrimSpace(stdout.String()), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run returns the output of a command that must succeed.
func (l *Lab) Run(args ...string) string {
	l.Helper()
	r := l.Try(args...)
	if r.Status != 0 {
		l.Fatalf("%.300q: exit status %d\n%s\n%s", args, r.Status, r.Out, r.Err)
	}
	return r.Out
}
