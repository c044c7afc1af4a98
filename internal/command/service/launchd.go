//go:build !windows

package service

import (
	"cmp"
	"context"
	"fmt"
	"html"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
)

const label = "io.github.saltgate.shim"

// launchd manages the Mac whose files lie under root.
type launchd struct{ root string }

func (l launchd) plist() string {
	return filepath.Join(l.root, "/Library/LaunchDaemons", label+".plist")
}

func (l launchd) record() string { return filepath.Join(l.root, "/opt/saltgate", recordFile) }

// program is not in /usr/local/bin, which Homebrew gives to a user.
func (l launchd) program() string { return filepath.Join(l.root, "/opt/saltgate/bin", name) }

func (l launchd) Describe(s Shim) string {
	var arguments string
	for _, word := range s.logging().command(l.program()) {
		arguments += "\t\t<string>" + html.EscapeString(word) + "</string>\n"
	}
	// The shim exits with 0 once the host has left, and must then stay down.
	return fmt.Sprintf(`<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
	<key>Label</key><string>%s</string>
	<key>ProgramArguments</key>
	<array>
%s	</array>
	<key>RunAtLoad</key><true/>
	<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
</dict>
</plist>
`, label, arguments)
}

// unload returns once launchd has forgotten the service, which is after bootout has.
func (launchd) unload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	loaded := func() bool { return execute(ctx, "launchctl", "print", "system/"+label) == nil }
	if !loaded() {
		return nil
	}
	err := execute(ctx, "launchctl", "bootout", "system/"+label)
	retry.Until(ctx, 100*time.Millisecond, func() bool { return !loaded() })
	if ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	return nil
}

func (l launchd) Install(ctx context.Context, s Shim) error {
	err := place(s.Program, l.program())
	if err == nil {
		err = write(l.plist(), l.Describe(s))
	}
	if err == nil {
		err = l.unload(ctx)
	}
	if err != nil {
		return err
	}
	return execute(ctx, "launchctl", "bootstrap", "system", l.plist())
}

func (l launchd) Uninstall(ctx context.Context) error {
	if !exists(l.plist()) {
		return errNotInstalled
	}
	if err := remove(l.plist()); err != nil {
		return err
	}
	return l.unload(ctx)
}

func (l launchd) check() error { return checkRoot(l.root) }

func (l launchd) removeProgram() error { return remove(l.program()) }
