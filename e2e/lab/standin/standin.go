// Package standin mimics the part of Salt's programs that the tests use, on
// Salt's own wire format, so that they can run where Salt is absent.
package standin

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// maxMessage bounds what is read from any peer.
const maxMessage = 128 << 20

// exitStatus ends a program that has already said what went wrong.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// invocation is a parsed command line. The programs share one set of flags.
type invocation struct {
	dir, deleteID, acceptID       string
	rejectID, fingerID            string
	local                         bool
	timeout                       int
	level                         string
	async, list, grain, deleteAll bool
	args                          []string
	out                           io.Writer
	log                           *log.Logger
}

// Main runs the program that argv[0] names, and returns its exit status.
func Main(ctx context.Context, argv []string, stdout, stderr io.Writer) int {
	name := filepath.Base(argv[0])
	in := invocation{out: stdout, log: log.New(stderr, "", 0)}
	if name == "python3" {
		if err := answerShim(argv[len(argv)-1], stdout); err != nil {
			in.log.Print(err)
			return 1
		}
		return 0
	}
	run := map[string]func(context.Context, invocation) error{
		"salt-master": runMaster, "salt-minion": runMinion, "salt": runSalt, "salt-call": runCall, "salt-key": runKey,
	}[name]
	if run == nil {
		in.log.Printf("%s is no Salt program: link this one as salt-master, salt-minion, salt, salt-call or salt-key", name)
		return 2
	}
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&in.dir, "c", "", "configuration directory")
	flags.StringVar(&in.deleteID, "d", "", "delete the keys that match")
	flags.StringVar(&in.acceptID, "a", "", "accept the keys that match")
	flags.StringVar(&in.rejectID, "r", "", "reject the keys that match")
	flags.StringVar(&in.fingerID, "f", "", "print the fingerprints of the keys that match")
	flags.BoolVar(&in.local, "local", false, "call key.finger with no master")
	flags.IntVar(&in.timeout, "t", 5, "seconds to wait for returns")
	flags.BoolVar(&in.async, "async", false, "do not wait for returns")
	flags.BoolVar(&in.list, "L", false, "target a list, or list the keys")
	flags.BoolVar(&in.grain, "G", false, "target a grain")
	flags.BoolVar(&in.deleteAll, "D", false, "delete all keys")
	flags.StringVar(&in.level, "l", "warning", "at info, a minion logs each job")
	flags.Bool("args-stdin", false, "read more flags and arguments, one to a line")
	flags.Bool("y", false, "ignored")
	for _, ignored := range []string{"out", "out-indent"} {
		flags.String(ignored, "", "ignored")
	}
	version := flags.Bool("version", false, "print the version")
	if slices.Contains(argv, "--args-stdin") {
		more, err := io.ReadAll(io.LimitReader(os.Stdin, maxMessage))
		if err != nil {
			in.log.Print(err)
			return 2
		}
		argv = slices.Concat(argv, strings.FieldsFunc(string(more), func(r rune) bool { return r == '\n' }))
	}
	// Salt takes flags between the arguments too.
	for rest := argv[1:]; len(rest) > 0; {
		if flags.Parse(rest) != nil {
			return 2
		}
		rest = flags.Args()
		if len(rest) > 0 {
			in.args, rest = append(in.args, rest[0]), rest[1:]
		}
	}
	if *version {
		in.println(name + " stand-in")
		return 0
	}
	if in.dir == "" {
		in.log.Print("a stand-in needs -c DIR: it never reads the system's Salt configuration")
		return 2
	}
	err := run(ctx, in)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err != nil && ctx.Err() == nil {
		in.log.Printf("%s: %v", name, err)
		return 1
	}
	return 0
}

func (in invocation) println(line string) { _, _ = fmt.Fprintln(in.out, line) }

// pause waits, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
