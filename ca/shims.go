package ca

import (
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/ca/internal/shims"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// shims also looks where the package puts them, and beside this program, where a build does.
func (d Dir) shims() *shims.Shelf {
	shelf := &shims.Shelf{Dir: d.file(shimsDir)}
	if self, err := os.Executable(); err == nil {
		shelf.Installed = []string{filepath.Join(filepath.Dir(self), "..", "share", "saltgate", "shims"), filepath.Dir(self)}
	}
	return shelf
}

// ImportShims makes the shims at paths those that new hosts fetch. A CA that is running takes them up at once.
func (d Dir) ImportShims(paths ...string) ([]caapi.Shim, error) {
	if _, err := d.settings(); err != nil {
		return nil, err
	}
	if err := statedir.CheckOwner(d.Path); err != nil {
		return nil, err
	}
	return d.shims().Import(paths...)
}
