package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/cmd/saltgate/internal/backup"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// standardStream stands for standard input or output in the place of a file.
const standardStream = "-"

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Write the CA's keys and the roster to a file, or verify such a file", Args: cobra.ExactArgs(1),
		Long: `Write the CA's keys and the roster to a file, or with - to standard output.
Unless you encrypt it, it has an admin's key in the clear: keep it as safe as the CA.`,
		Example: `  saltgate backup saltgate.tar.gz.age --encrypt-to age1...
  saltgate backup --verify saltgate.tar.gz.age --identity key.txt`,
	}
	var d ca.Dir
	var recipients []string
	dirFlag(cmd, &d.Path, defaultDir, "the CA, running or not")
	cli.Strings(cmd, &recipients, "encrypt-to", "age `recipient` who can open it", backup.CheckRecipient)
	force := cmd.Flags().Bool("force", false, "overwrite FILE if it exists")
	verify := cmd.Flags().Bool("verify", false, "read FILE, check it, and say what it holds")
	keyFile := identityFlag(cmd)
	cli.CommandLineOnly(cmd, "force", "verify")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *verify {
			return verifyBackup(cmd, args[0], *keyFile)
		}
		if _, err := os.Lstat(args[0]); err == nil && args[0] != standardStream && !*force {
			return fault.New("name another file, or pass --force", "%s exists", args[0])
		}
		return writeBackup(cmd, d, args[0], recipients)
	}
	return cmd
}

func identityFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("identity", "", "`file` with the age key that opens an encrypted backup")
}

func writeBackup(cmd *cobra.Command, d ca.Dir, file string, recipients []string) error {
	if err := flushJournal(cmd, d); err != nil {
		return err
	}
	var whole bytes.Buffer
	var progress ca.Progress
	stop := cli.Working(progress.String)
	err := backup.Write(&whole, d, recipients, &progress)
	stop()
	if err != nil {
		return err
	}
	if file == standardStream {
		_, err := whole.WriteTo(cmd.OutOrStdout())
		return err
	}
	if err := statedir.Write(file, whole.Bytes(), 0o600); err != nil {
		return fault.WithHint(err, "name a file in a directory that this user may write to")
	}
	fmt.Fprintln(cmd.OutOrStdout(), "Wrote", cli.Printable(file))
	return nil
}

// flushJournal has a running CA write what it holds only in memory. An outage must not prevent a backup, so only a refusal does.
func flushJournal(cmd *cobra.Command, d ca.Dir) error {
	if !statedir.Claimed(d.Path) {
		return nil
	}
	_, err := ask(&person{cmd: cmd, dir: d.Path}, caapi.FlushJournal, caapi.None{})
	if errors.Is(err, caapi.ErrRefused) {
		return err
	}
	if err != nil {
		slog.Warn("the running CA did not confirm that its journal has every change", fault.Attr(err))
	}
	return nil
}

// readBackup gives use the backup in file, decrypted.
func readBackup(cmd *cobra.Command, file, keyFile string, use func(io.Reader, *ca.Progress) (ca.Contents, error)) (ca.Contents, error) {
	source := cmd.InOrStdin()
	if file != standardStream {
		opened, err := os.Open(file)
		if err != nil {
			return ca.Contents{}, fault.WithHint(err, "name a file from `saltgate backup`; to let a minion back, use `saltgate ca restore`")
		}
		defer opened.Close()
		source = opened
	}
	plain, err := backup.Decrypt(source, keyFile)
	if err != nil {
		return ca.Contents{}, err
	}
	var progress ca.Progress
	stop := cli.Working(progress.String)
	defer stop()
	return use(plain, &progress)
}

func verifyBackup(cmd *cobra.Command, file, keyFile string) error {
	contents, err := readBackup(cmd, file, keyFile, ca.VerifyBackup)
	if err == nil {
		fmt.Fprintln(cmd.OutOrStdout(), "The backup is whole.", describeBackup(contents))
	}
	return err
}

func describeBackup(c ca.Contents) string {
	return fmt.Sprintf("It has %d minion(s), %d bridge(s) and %d gateway(s) in %d fleet(s), as of %s, under the root %s.",
		c.Members[identity.Minion], c.Members[identity.Bridge], c.Members[identity.Gateway], len(c.Fleets), cli.Time(c.Newest), c.Root)
}

func scheduleFlags(cmd *cobra.Command, s *backup.Schedule) {
	cmd.Flags().StringVar(&s.Dir, "backup-dir", "", "`directory`, on another disk, to write backups to (default: none)")
	cli.Duration(cmd, &s.Every, "backup-every", day, "time between backups")
	cmd.Flags().IntVar(&s.Keep, "backup-keep", 14, "`number` of backups to keep")
	cli.Strings(cmd, &s.Recipients, "backup-encrypt-to", "age `recipient` who can open the backups", backup.CheckRecipient)
}
