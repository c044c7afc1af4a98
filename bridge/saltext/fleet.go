package saltext

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
)

const (
	// sharedCode lies beside each module, as Salt lets a module import only from its own directory.
	sharedCode = "_saltgate.py"
	// apiModule is a package, as only that can stand before one of Salt's.
	apiModule = "fleet/netapi/rest_cherrypy/__init__.py"
)

// FleetDir holds the modules that make the masters one. States that clean master.d spare names with this start.
func (m Master) FleetDir() string { return filepath.Join(m.configDir(), "master.d", "_saltgate") }

// MayHaveFleetModules is false if the running daemon surely has none of them.
func (m Master) MayHaveFleetModules() bool {
	_, err := os.Stat(m.FleetDir())
	// The directory is newer than the daemon also if something has removed it, and the bridge has put it back.
	return err == nil && (!m.startedBefore(m.FleetDir()) || m.hasNotedAJob())
}

// hasNotedAJob reports whether the running daemon has used the job cache of ours.
func (m Master) hasNotedAJob() bool {
	return m.startedBefore(filepath.Join(m.CacheDir, "saltgate", "accepted"))
}

// installFleetModules leaves out one of which the user has a version, as ours would hide that.
func (m Master) installFleetModules() error {
	shared, err := modules.ReadFile("fleet/" + sharedCode)
	if err != nil {
		return err
	}
	sources, err := fs.Glob(modules, "fleet/*/*.py")
	if err != nil {
		return err
	}
	for _, source := range append(sources, apiModule) {
		name := strings.TrimPrefix(source, "fleet/")
		kind, _, _ := strings.Cut(name, "/")
		path := filepath.Join(m.FleetDir(), name)
		text, err := modules.ReadFile(source)
		if err != nil {
			return err
		}
		if err := writeIfChanged(filepath.Join(m.FleetDir(), kind, sharedCode), shared); err != nil {
			return err
		}
		if m.usersOwn(name) != "" {
			err = masterfs.Remove(path)
		} else {
			err = writeIfChanged(path, text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// removeUnusedModules waits for the restart of each daemon that has started with them, as it loads them again and again.
func (m Master) removeUnusedModules() error {
	if _, err := os.Stat(m.FleetDir()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if m.isRunning() && m.startedBefore(m.removedFlag()) && m.MayHaveFleetModules() || m.apiStartedBefore(m.removedFlag()) {
		return nil
	}
	return masterfs.RemoveAll(m.FleetDir())
}

func (m Master) apiStartedBefore(path string) bool {
	api, err1 := os.Stat(m.Options.Path("api_pidfile", "/var/run/salt-api.pid"))
	other, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && api.ModTime().Before(other.ModTime())
}

func (m Master) isRunning() bool {
	dialer := net.Dialer{Timeout: time.Second}
	conn, err := dialer.DialContext(context.Background(), "tcp", m.RequestAddr)
	if err != nil {
		return false
	}
	conn.Close()
	return true
}
