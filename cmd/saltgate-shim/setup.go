package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/service"
	"github.com/saltgate/saltgate/minionshim"
)

// setup takes a host from having only salt-minion to answering jobs.
type setup struct {
	minionshim.JoinConfig
	timeout  time.Duration
	describe func() (service.Shim, error)
	out      io.Writer

	commands system
	undo     []func(context.Context) error // of the steps that this run was the first to take
}

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "setup", Short: "Join, install the service, restart the minion, and wait until a master has heard from it", Args: cobra.NoArgs,
		Long: `Join, install the service, restart the minion, and wait until a master has heard from it.

It can be run again. If it fails, it undoes what it has done, and the token stays good.
To keep the token out of the process list, pass it as SALTGATE_TOKEN or with --token-file.`,
		Example: "  SALTGATE_TOKEN=sg1_... saltgate-shim setup\n  saltgate-shim setup --url https://salt.example.com --root FINGERPRINT --aws",
	}
	s := &setup{commands: defaults(), describe: func() (service.Shim, error) { return describeShim(cmd) }}
	complete := joinFlags(cmd, &s.JoinConfig)
	restart := cmd.Flags().String("restart-command", s.commands.restartMinion, "shell `command` that restarts the minion")
	cli.Duration(cmd, &s.timeout, "timeout", 3*time.Minute, "how long to wait for a master to hear from the minion")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *restart != s.commands.restartMinion { // the minion is no usual service
			s.commands = system{restartMinion: *restart}
		}
		s.Dir, err = serviceDir(cmd)
		if err != nil {
			return err
		}
		if err := complete(); err != nil {
			return err
		}
		if err := os.Unsetenv("SALTGATE_TOKEN"); err != nil { // or a minion that this starts would have it
			return err
		}
		s.out = cmd.OutOrStdout()
		if err := s.run(cmd.Context()); err != nil {
			return s.abandon(context.WithoutCancel(cmd.Context()), err)
		}
		return nil
	}
	return cmd
}

func (s *setup) run(ctx context.Context) error {
	if err := service.Native().Check(s.Dir); err != nil {
		return err
	}
	before, _ := minionshim.ReadStatus(s.Dir) // there is none at first
	joined, err := s.join(ctx)
	if err != nil {
		return err
	}
	if err := s.install(ctx); err != nil {
		return err
	}
	// A minion that is being served is left alone, as it may be running jobs.
	if !before.MinionConnected {
		if err := s.restartMinion(ctx, joined); err != nil {
			return err
		}
	}
	if joined.Pending != "" {
		fmt.Fprintln(s.out, pendingText(joined))
	} else if err := s.awaitMaster(ctx, joined, before); err != nil {
		return err
	}
	if s.commands.enableMinion == "" {
		return nil
	}
	return minionshim.RestartMinion(ctx, s.commands.enableMinion)
}

func (s *setup) join(ctx context.Context) (minionshim.Joined, error) {
	s.KeepsSettings = true
	if minionshim.HasJoined(s.Dir) {
		fmt.Fprintln(s.out, "This host has joined before, and keeps its settings. `saltgate-shim join` changes them.")
	} else {
		s.undo = append(s.undo, s.withdraw)
	}
	joined, err := minionshim.Join(ctx, s.JoinConfig)
	if err == nil && joined.Pending == "" {
		fmt.Fprintf(s.out, "Joined as %q.\n", joined.ID)
	}
	return joined, err
}

func (s *setup) withdraw(ctx context.Context) error {
	if !minionshim.HasJoined(s.Dir) {
		return nil
	}
	left, err := minionshim.Withdraw(ctx, minionshim.Config{Dir: s.Dir, Log: s.Log})
	if err == nil && !left.Told {
		return errors.New("the CA was not told, so run `saltgate ca revoke --hand-back` there")
	}
	return err
}

func (s *setup) install(ctx context.Context) error {
	shim, err := s.describe()
	if err != nil {
		return err
	}
	was, err := service.Native().Installed()
	if err != nil {
		return err
	}
	// A host that had joined may have a service that something else has installed.
	isNewHost := len(s.undo) > 0
	if isNewHost && was.Dir == "" {
		s.undo = append(s.undo, service.Native().Remove)
	}
	if err := install(ctx, shim); err != nil {
		return err
	}
	fmt.Fprintln(s.out, "The service is running.")
	return nil
}

func (s *setup) restartMinion(ctx context.Context, joined minionshim.Joined) error {
	fmt.Fprintln(s.out, "Restarting the minion.")
	restart := func(ctx context.Context) error {
		if joined.IsUnused && s.commands.killMinion != "" { // Salt takes 90 s to stop while it looks for a first master
			_ = minionshim.RestartMinion(ctx, s.commands.killMinion) // it may not be running
		}
		return minionshim.RestartMinion(ctx, s.commands.restartMinion)
	}
	if err := restart(ctx); err != nil {
		return err
	}
	if len(s.undo) > 0 { // last of all, when it has its old files again
		s.undo = append([]func(context.Context) error{restart}, s.undo...)
	}
	return nil
}

func (s *setup) awaitMaster(ctx context.Context, joined minionshim.Joined, before minionshim.Status) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if err := minionshim.AwaitMaster(ctx, s.Dir, before.MinionConnected); err != nil {
		return err
	}
	fmt.Fprintf(s.out, "A master has heard from %q, which can now be commanded.\n", joined.ID)
	return nil
}

// abandon undoes the steps, the last first, and returns why with what is left of them.
func (s *setup) abandon(ctx context.Context, why error) error {
	var left error
	for _, undo := range slices.Backward(s.undo) {
		left = errors.Join(left, undo(ctx))
	}
	if left != nil {
		return fault.New(fault.Hint(why), "%w; and not all could be undone: %s", why, left)
	}
	if len(s.undo) > 1 {
		fmt.Fprintln(s.out, "That has failed, and all of it is undone.")
	}
	return why
}
