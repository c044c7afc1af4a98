// Package minionconf asks the installed Salt how it resolves a minion's configuration, and writes the files that point
// that minion at its shim. Only Salt knows what its YAML, its sdb:// values and its build's paths come to.
//
// join, leave, doctor and the running shim call it. A Home is safe for concurrent use.
package minionconf

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

//go:embed ask.py
var askScript string

const (
	// askTimeout leaves room for a slow look-up of the host's name.
	askTimeout = time.Minute
	// askAgainAfter keeps a broken file from costing a Python process at each look.
	askAgainAfter = 30 * time.Second
)

// reported lists the settings that the shim looks at.
var reported = []string{
	"id", "append_domain", "pki_dir", "cachedir", "signing_algorithm", "hash_type", "transport", "ssl", "ipv6",
	"master", "master_type", "master_port", "publish_port", "master_finger", "master_alive_interval",
	"verify_master_pubkey_sign", "always_verify_signature", "source_interface_name", "source_address",
	"syndic_master", "syndic_master_port", "syndic_finger", "default_include", appendsIDTo,
}

const appendsIDTo = "append_minionid_config_dirs"

// Setting is the value that Salt gives one setting.
type Setting struct {
	Text  string   `json:"text,omitempty"`  // as Python prints it
	Items []string `json:"items,omitempty"` // of a list, or the keys of a map
	File  string   `json:"file,omitempty"`  // that sets it; "" for a default
}

// IsOn reports whether Python takes the value for true.
func (s Setting) IsOn() bool {
	return len(s.Items) > 0 || !slices.Contains([]string{"", "False", "0"}, s.Text)
}

// Minion is what Salt makes of a minion's configuration.
type Minion struct {
	Settings map[string]Setting `json:"settings"`
	Files    []string           `json:"files"`           // that Salt has read
	Stamp    string             `json:"stamp,omitempty"` // changes with those files and their neighbours
}

// Usual returns the paths that Salt's packages give the minion in configDir.
func Usual(configDir string) Minion {
	return Minion{Settings: map[string]Setting{
		"pki_dir":  {Text: filepath.Join(configDir, "pki", "minion")},
		"cachedir": {Text: filepath.Join(configDir, "..", "..", "var", "cache", filepath.Base(configDir), "minion")},
	}}
}

// ID is the minion's id: from its configuration, its minion_id file or the host's name.
func (m Minion) ID() string { return strings.TrimPrefix(m.Settings["id"].Text, "\ufeff") }

// IDFile is the user's file that sets the id, or "".
func (m Minion) IDFile() string {
	file := m.Settings["id"].File
	if filepath.Base(file) == DropInName {
		return ""
	}
	return file
}

// PKIDir holds the minion's keys.
func (m Minion) PKIDir() string { return m.Settings["pki_dir"].Text }

// CacheDir holds, among other things, a file for each running job.
func (m Minion) CacheDir() string { return m.Settings["cachedir"].Text }

// Home is where a minion, or a proxy minion, has its configuration.
type Home struct {
	Dir    string
	Proxy  string // salt-proxy's --proxyid, or ""
	Python string // that runs Salt; "" to look for it

	planned atomic.Pointer[DropIn] // join plans the same file before it enrols, and after

	mu      sync.Mutex
	last    Minion
	failure failure
}

// failure is the latest time that Salt gave no answer.
type failure struct {
	stamp string
	at    time.Time
	err   error
}

// Remember gives h an earlier answer of Salt's.
func (h *Home) Remember(m Minion) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = m
}

// Last returns the latest answer of Salt's, and looks at nothing.
func (h *Home) Last() Minion {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.last
}

// Load returns the configuration. It asks Salt, which takes a second, only if the files have changed.
// With an error it returns the last good answer, if there is one.
func (h *Home) Load(ctx context.Context) (Minion, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	stamp := h.stamp(h.last.Files)
	if stamp == h.last.Stamp {
		return h.last, nil
	}
	if stamp == h.failure.stamp && time.Since(h.failure.at) < askAgainAfter {
		return h.last, h.failure.err
	}
	m, err := h.ask(ctx, nil)
	if err != nil {
		h.failure = failure{stamp, time.Now(), err}
		return h.last, err
	}
	h.last = m
	return m, nil
}

// stamp sums up the files that Salt has read, and those that it would find beside them.
func (h *Home) stamp(read []string) string {
	paths := slices.Concat(read, []string{h.mainFile()})
	for _, path := range append(slices.Clone(paths), h.DropInPath()) {
		neighbours, _ := os.ReadDir(filepath.Dir(path)) // it may not be there yet
		for _, neighbour := range neighbours {
			if neighbour.Type().IsRegular() && !isWrittenBySalt(neighbour.Name()) {
				paths = append(paths, filepath.Join(filepath.Dir(path), neighbour.Name()))
			}
		}
	}
	slices.Sort(paths)
	sum := sha256.New()
	for _, path := range slices.Compact(paths) {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprintf(sum, "%q %d %d\n", path, info.Size(), info.ModTime().UnixNano())
		}
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// isWrittenBySalt names the files that change while a minion runs, and hold none of the settings that matter here.
func isWrittenBySalt(name string) bool {
	return slices.Contains([]string{"_schedule.conf", "beacons.conf", "grains", "minion_id"}, name)
}

func (h *Home) mainFile() string {
	if h.Proxy != "" {
		return filepath.Join(h.Dir, "proxy")
	}
	return filepath.Join(h.Dir, "minion")
}

type askRequest struct {
	Dir     string            `json:"dir"`
	Proxy   string            `json:"proxy"`
	Keys    []string          `json:"keys"`
	Pending map[string]string `json:"pending"`
}

type askReply struct {
	Minion
	Unreadable string `json:"unreadable"`
}

// ask runs Salt's own loader, which takes the pending files to be there already.
func (h *Home) ask(ctx context.Context, pending map[string]string) (Minion, error) {
	if info, err := os.Stat(h.Dir); err != nil || !info.IsDir() {
		return Minion{}, fault.New("pass the directory that holds Salt's `"+filepath.Base(h.mainFile())+"` file, such as "+DefaultDir(),
			"%s is not a directory", h.Dir)
	}
	python, err := FindPython(h.Python, h.Dir)
	if err != nil {
		return Minion{}, err
	}
	request, err := json.Marshal(askRequest{h.Dir, h.Proxy, reported, pending})
	if err != nil {
		return Minion{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, python, "-B", "-", string(request))
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = strings.NewReader(askScript), &stderr, time.Second
	out, err := cmd.Output()
	var reply askReply
	if err == nil || errors.Is(err, exec.ErrWaitDelay) { // it has answered, and something that it started holds its output open
		err = json.Unmarshal(lastLine(out), &reply)
	}
	switch {
	case err != nil:
		return Minion{}, fault.New(
			"check that `salt-call --local test.ping` works, or name Salt's Python with `saltgate-shim join --salt-python`",
			"ask %s for the minion's configuration: %w: %.200q",
			python, err, lastLine(stderr.Bytes()),
		)
	case reply.Unreadable != "":
		return Minion{}, fault.New("mend the file", "Salt cannot read %s", reply.Unreadable)
	case !filepath.IsAbs(reply.PKIDir()):
		return Minion{}, fault.New("if it comes from sdb://, run this in the minion's environment", "Salt finds no pki_dir in %s", h.Dir)
	}
	reply.Stamp = h.stamp(reply.Files)
	return reply.Minion, nil
}

func lastLine(text []byte) []byte {
	text = bytes.TrimSpace(text)
	return text[bytes.LastIndexByte(text, '\n')+1:]
}
