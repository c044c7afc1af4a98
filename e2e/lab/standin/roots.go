package standin

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
)

// roots returns the base environment of file_roots or pillar_roots.
func (m *master) roots(setting string) []string {
	var envs map[string][]string
	if err := m.Options.Decode(setting, &envs); err != nil {
		m.log.Printf("%s: %v", setting, err)
	}
	return envs["base"]
}

// find returns the first of names that is a file under a root, or "".
func (m *master) find(setting string, names ...string) string {
	for _, root := range m.roots(setting) {
		for _, name := range names {
			path := filepath.Join(root, name)
			if info, err := os.Stat(path); filepath.IsLocal(name) && err == nil && info.Mode().IsRegular() {
				return path
			}
		}
	}
	return ""
}

func (m *master) readSLS(name string) (salt.Value, error) {
	base := strings.ReplaceAll(name, ".", "/")
	source, err := os.ReadFile(m.find("pillar_roots", base+".sls", base+"/init.sls"))
	if err != nil {
		return nil, err
	}
	var doc yaml.Node
	err = yaml.Unmarshal(source, &doc)
	return fromYAML(&doc), err
}

func (m *master) pillar(id string) salt.Value {
	top, _ := m.readSLS("top") // without one, the pillar is empty
	pillar := dict()
	for glob, names := range lookup(top, "base").Pairs() {
		if !target.Glob(glob.Text(), id) {
			continue
		}
		for _, name := range texts(names) {
			data, err := m.readSLS(name)
			if err != nil {
				data = dict(field("_errors", textList([]string{"Rendering SLS '" + name + "' failed."})))
			}
			pillar = mergeDeep(pillar, mapOf(data).Pack())
		}
	}
	return pillar
}

func mergeDeep(into, from salt.Value) salt.Value {
	if !into.IsMap() || !from.IsMap() {
		return from
	}
	m := mapOf(into)
	for _, f := range mapOf(from) {
		m = m.With(f.Key, mergeDeep(m.Get(f.Key), f.Value))
	}
	return m.Pack()
}

func (m *master) fileList(load salt.Map) salt.Value {
	var names []string
	for _, root := range m.roots("file_roots") {
		_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && strings.HasPrefix(name, load.Get("prefix").Text()) {
				names = append(names, name)
			}
			return err
		})
	}
	slices.Sort(names)
	return textList(slices.Compact(names))
}

func (m *master) fileFind(load salt.Map) salt.Value {
	name := load.Get("path").Text()
	path := m.find("file_roots", name)
	if _, stat := m.fileHash(load); !stat.IsNil() {
		return dict(text("path", path), text("rel", name), field("stat", stat), text("back", "roots"))
	}
	return dict(text("path", ""), text("rel", ""))
}

// fileHash returns a file's hash and its stat, of which only the mode and size
// are filled in.
func (m *master) fileHash(load salt.Map) (hash, stat salt.Value) {
	f, err := os.Open(m.find("file_roots", load.Get("path").Text()))
	if err != nil {
		return salt.Str(""), salt.Nil()
	}
	defer f.Close()
	sum := sha256.New()
	_, err1 := io.Copy(sum, f)
	info, err2 := f.Stat()
	if err1 != nil || err2 != nil {
		return salt.Str(""), salt.Nil()
	}
	fields := slices.Repeat([]salt.Value{salt.Int(0)}, 10)
	fields[0], fields[6] = salt.Int(0o100000|int64(info.Mode().Perm())), salt.Int(info.Size())
	return dict(text("hash_type", "sha256"), text("hsum", hex.EncodeToString(sum.Sum(nil)))), salt.List(fields...)
}

func (m *master) serveFile(load salt.Map) (salt.Value, error) {
	name := load.Get("path").Text()
	path := m.find("file_roots", name)
	if path == "" {
		return dict(text("data", ""), text("dest", "")), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	at, _ := load.Get("loc").Int()
	chunk := make([]byte, cmp.Or(m.Options.Int("file_buffer_size"), 1<<20))
	n, err := f.ReadAt(chunk, at)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return dict(field("data", salt.Str(chunk[:n])), text("dest", name)), nil
}
