package main

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

// contents is what a program's package has besides it.
type contents struct {
	summary string
	units   []string
	configs []string
	scripts string // the ending of their names
}

var packaged = map[string]contents{
	"saltgate": {
		"Gateway, bridge and CA that run stock Salt through any HTTP load balancer",
		[]string{"deploy/systemd/saltgate", "deploy/systemd/saltgate-ca", "deploy/systemd/saltgate-gateway", "deploy/systemd/saltgate-bridge"},
		[]string{"up", "ca", "gateway", "bridge"},
		"",
	},
	"saltgate-shim": {"Connects a stock salt-minion to Saltgate", []string{"internal/command/service/saltgate-shim"}, []string{"shim"}, "-shim"},
}

func (r release) packages(t target) error {
	for _, format := range []nfpm.Packager{deb.Default, rpm.DefaultRPM} {
		info, err := r.info(t)
		if err != nil {
			return err
		}
		makesUser := t.program == "saltgate"
		if makesUser && format == deb.Default {
			info.Deb.Predepends = []string{"passwd"}
		} else if makesUser {
			info.Depends = []string{"/usr/sbin/useradd"}
		}
		var out bytes.Buffer
		if err := format.Package(info, &out); err != nil {
			return err
		}
		r.files[format.ConventionalFileName(info)] = out.Bytes()
	}
	return nil
}

func (r release) info(t target) (*nfpm.Info, error) {
	has := packaged[t.program]
	info := &nfpm.Info{
		Name:        t.program,
		Version:     r.version,
		Arch:        t.arch,
		Platform:    t.os,
		MTime:       r.time,
		Description: has.summary,
		Section:     "admin",
		Priority:    "optional",
		License:     "Apache-2.0",
		Maintainer:  "The Saltgate authors",
		Homepage:    "https://github.com/saltgate/saltgate",
	}
	info.RPM.BuildHost = "localhost"
	add := func(from, to, kind, group string, mode fs.FileMode) {
		info.Contents = append(info.Contents, &files.Content{
			Source: from, Destination: to, Type: kind, FileInfo: &files.ContentFileInfo{Owner: "root", Group: group, Mode: mode, MTime: r.time},
		})
	}
	add(t.path, "/usr/bin/"+t.program, "", "root", 0o755)
	add(filepath.Join(root, "LICENSE"), "/usr/share/doc/"+t.program+"/copyright", "", "root", 0o644)
	if t.program == "saltgate" {
		for _, shim := range r.shims {
			add(shim.path, "/usr/share/saltgate/shims/"+shim.name(), "", "root", 0o644)
		}
	}
	var units []string
	for _, unit := range has.units {
		units = append(units, filepath.Base(unit)+".service")
		add(filepath.Join(root, unit+".service"), "/usr/lib/systemd/system/"+units[len(units)-1], "", "root", 0o644)
	}
	for _, config := range has.configs {
		group := "root" // they may come to hold a token or a password
		if config == "gateway" {
			group = "saltgate"
		}
		add("config/"+config+".yaml", "/etc/saltgate/"+config+".yaml", files.TypeConfigNoReplace, group, 0o640)
	}
	add("", "/etc/saltgate", files.TypeDir, "root", 0o755)
	scripts := map[string]*string{
		"preinstall": &info.Scripts.PreInstall, "postinstall": &info.Scripts.PostInstall, "preremove": &info.Scripts.PreRemove,
	}
	for name, path := range scripts {
		text, err := os.ReadFile(filepath.Join("scripts", name+has.scripts))
		*path = filepath.Join(r.scratch, name)
		if err == nil {
			err = os.WriteFile(*path, bytes.ReplaceAll(text, []byte("@UNITS@"), []byte(strings.Join(units, " "))), 0o600)
		}
		if err != nil {
			return nil, err
		}
	}
	return nfpm.WithDefaults(info), nil
}
