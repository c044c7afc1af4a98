package minionconf

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/salt"
)

// DropInName sorts late, so that it overrides what packages put in minion.d.
const DropInName = "zz-saltgate.conf"

// DropIn is the file that points a minion at its shim.
type DropIn struct {
	Path string
	Text []byte
	// After is the configuration once the file is in place.
	After Minion
}

// Shim is what a minion must know of its shim.
type Shim struct {
	ID     string // the minion's
	Listen netip.AddrPort
	Key    []byte
	Syndic bool // salt-syndic uses it too
}

func (h *Home) dropInName() string {
	if h.Proxy != "" {
		return filepath.Join("proxy.d", h.Proxy, DropInName)
	}
	return filepath.Join("minion.d", DropInName)
}

// needs returns the settings that point the minion at shim, as they are written.
func (h *Home) needs(m Minion, shim Shim) [][2]string {
	finger := strconv.Quote(salt.Finger(shim.Key))
	if m.Settings["hash_type"].Text != "sha256" {
		finger = `""` // the minion still pins the key that it first sees
	}
	address, port := strconv.Quote(shim.Listen.Addr().String()), int(shim.Listen.Port())
	needed := [][2]string{
		{"id", strconv.QuoteToASCII(shim.ID)},
		{"append_domain", `""`}, // the id has it already
		{"master", address},
		{"master_type", "str"},
		{"transport", "zeromq"}, // on the others, a minion may not find a shim that has restarted
		{"master_port", strconv.Itoa(port)},
		{"publish_port", strconv.Itoa(port - 1)},
		{"master_finger", finger},
		{"verify_master_pubkey_sign", "False"},
		{"always_verify_signature", "False"},
		{"source_interface_name", `""`},
		{"source_address", `""`},
	}
	add := func(is bool, more ...[2]string) {
		if is {
			needed = append(needed, more...)
		}
	}
	add(h.Proxy != "" && !m.appendsID("pki_dir"), [2]string{"pki_dir", strconv.QuoteToASCII(h.KeyDir(m))})
	add(shim.Listen.Addr().Is6(), [2]string{"ipv6", "True"})
	ssl := m.Settings["ssl"]
	add(ssl.IsOn() || ssl.File == h.DropInPath(), [2]string{"ssl", "False"})
	add(
		shim.Syndic,
		[2]string{"syndic_master", address},
		[2]string{"syndic_master_port", strconv.Itoa(port)},
		[2]string{"syndic_finger", finger},
	)
	if h.Proxy != "" {
		return needed[2:] // its id comes from its command line
	}
	return needed
}

// DropInPath is where the file lies.
func (h *Home) DropInPath() string { return filepath.Join(h.Dir, h.dropInName()) }

// appendsID reports whether Salt adds the minion's id to the path under key.
func (m Minion) appendsID(key string) bool {
	return slices.Contains(m.Settings[appendsIDTo].Items, key)
}

// KeyDir is where the minion has its keys once it has joined. Each proxy minion gets a directory of its own,
// as each has a shim of its own to pin.
func (h *Home) KeyDir(m Minion) string {
	if h.Proxy == "" || filepath.Base(m.PKIDir()) == m.ID() {
		return m.PKIDir()
	}
	return filepath.Join(m.PKIDir(), m.ID())
}

// strays returns the first of needed that m does not have.
func strays(m Minion, needed [][2]string) (key, want string) {
	for _, pair := range needed {
		key, want := pair[0], pair[1]
		got := m.Settings[key]
		isOff := want == "False" || want == `""`
		switch {
		case isOff && !got.IsOn():
		case strconv.QuoteToASCII(got.Text) == want, got.Text == want:
		default:
			return key, want
		}
	}
	return "", ""
}

// PlanDropIn returns the file, and writes nothing. It fails if the minion would
// not read the file, or would let another file override it.
func (h *Home) PlanDropIn(ctx context.Context, shim Shim) (DropIn, error) {
	current, err := h.Load(ctx)
	if err != nil {
		return DropIn{}, err
	}
	needed := h.needs(current, shim)
	var text strings.Builder
	text.WriteString(heading)
	for _, kv := range needed {
		fmt.Fprintf(&text, "%s: %s\n", kv[0], kv[1])
	}
	text.WriteString(patience)
	d := DropIn{Path: h.DropInPath(), Text: []byte(text.String())}
	if planned := h.planned.Load(); planned != nil && bytes.Equal(planned.Text, d.Text) &&
		planned.After.Stamp == h.stamp(planned.After.Files) {
		return *planned, nil
	}
	d.After, err = h.ask(ctx, map[string]string{d.Path: text.String()})
	if err != nil {
		return d, err
	}
	if !slices.Contains(d.After.Files, d.Path) {
		return d, h.errUnread(d.After)
	}
	if key, _ := strays(d.After, needed); key != "" {
		return d, fault.New("remove `"+key+"` from that file, and join again",
			"%s is read after %s, and would override its `%s`", d.After.Settings[key].File, DropInName, key)
	}
	h.planned.Store(&d)
	return d, nil
}

func (h *Home) errUnread(m Minion) error {
	dir := filepath.Dir(h.dropInName())
	if h.Proxy != "" && !m.appendsID("default_include") {
		return fault.New(
			"add default_include to that list",
			"%s sets %s, so the proxy would not read %s",
			m.Settings[appendsIDTo].File, appendsIDTo, dir,
		)
	}
	return fault.New("add `include: "+h.dropInName()+"` to it",
		"%s sets default_include, so the minion would not read %s", cmp.Or(m.Settings["default_include"].File, h.Dir), dir)
}

// Written tells h that d is in place, which spares it a question to Salt.
func (h *Home) Written(d DropIn) {
	d.After.Stamp = h.stamp(d.After.Files)
	h.Remember(d.After)
}

// ReadDropIn reports false for a file that is missing or empty.
func (h *Home) ReadDropIn() (text []byte, isThere bool) {
	text, err := os.ReadFile(h.DropInPath())
	isMissing := errors.Is(err, fs.ErrNotExist) || err == nil && statedir.IsBlank(text)
	return text, !isMissing
}

// RestoreDropIn writes what ReadDropIn has returned before.
func (h *Home) RestoreDropIn(text []byte) error {
	_, err := DropIn{Path: h.DropInPath(), Text: text}.Write()
	return err
}

// ShareDropIn gives a deltaproxy's id the deltaproxy's own file. Salt reads each id's configuration anew.
func (h *Home) ShareDropIn(id string) error {
	text, err := os.ReadFile(h.DropInPath())
	if err != nil {
		return err
	}
	path := filepath.Join(h.Dir, "proxy.d", id, DropInName)
	if old, _ := os.ReadFile(path); bytes.Equal(old, text) {
		return nil
	}
	_, err = DropIn{Path: path, Text: text}.Write()
	return err
}

// removeSharedDropIns undoes ShareDropIn.
func (h *Home) removeSharedDropIns() (err error) {
	own, _ := os.ReadFile(h.DropInPath())                 // a leave may be repeated
	ids, _ := os.ReadDir(filepath.Join(h.Dir, "proxy.d")) // an ordinary minion has none
	for _, id := range ids {
		path := filepath.Join(h.Dir, "proxy.d", id.Name(), DropInName)
		text, unreadable := os.ReadFile(path)
		if unreadable == nil && bytes.Equal(text, own) && path != h.DropInPath() {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// Check reports why the minion, started now, would not come to shim.
func (h *Home) Check(ctx context.Context, shim Shim) error {
	m, err := h.Load(ctx)
	if err != nil {
		return err
	}
	needed := h.needs(m, shim)
	if transport := m.Settings["transport"].Text; transport == "tcp" || transport == "ws" { // the shim serves those too
		needed = slices.DeleteFunc(needed, func(pair [2]string) bool { return pair[0] == "transport" })
	}
	key, want := strays(m, needed)
	switch file := m.Settings[key].File; {
	case key == "":
		return nil
	case file == "" || file == h.DropInPath():
	default:
		if _, err := os.Stat(h.DropInPath()); err == nil {
			return fault.New(
				"remove `"+key+"` from that file, and restart the minion",
				"%s sets %s to %.80q, and the shim needs %s",
				file, key, m.Settings[key].Text, want,
			)
		}
	}
	return fault.New("run `saltgate-shim join` again, which needs no token, and restart the minion",
		"%s is missing, changed or not read: the shim needs `%s: %s`", h.DropInPath(), key, want)
}

// Write puts the file in place, or changes nothing. undo takes it back.
func (d DropIn) Write() (undo func() error, err error) {
	dir := filepath.Dir(d.Path)
	_, lacking := os.Stat(dir)
	made := lacking != nil && os.MkdirAll(dir, 0o755) == nil //nolint:gosec // a minion that is not root reads it
	old, absent := os.ReadFile(d.Path)
	undo = func() error {
		switch {
		case made:
			return os.RemoveAll(dir)
		case absent != nil:
			return os.Remove(d.Path)
		}
		return statedir.Write(d.Path, old, 0o644)
	}
	err = statedir.Write(d.Path, d.Text, 0o644)
	if err != nil && made {
		err = errors.Join(err, undo())
	}
	return undo, err
}

// RemoveDropIn takes the file away. For a patient minion it leaves one setting, without
// which the minion exits if its master does not have its key back yet.
func (h *Home) RemoveDropIn(patient bool) error {
	if err := h.removeSharedDropIns(); err != nil {
		return err
	}
	path := h.DropInPath()
	if patient {
		_, err := DropIn{
			Path: path,
			Text: []byte("# Left by saltgate-shim. Delete it once the minion is back with its master.\nrejected_retry: True\n"),
		}.Write()
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

const patience = `
# Outwait a shim that starts late or restarts, and find it soon after.
master_tries: -1
auth_safemode: False
acceptance_wait_time: 2
acceptance_wait_time_max: 0
random_reauth_delay: 1
recon_default: 250
recon_max: 1000
recon_randomize: False
` + noMonitor

const noMonitor = `# With the monitor, Salt 3007 and 3008 reload everything when the job port closes, and drop the returns of that moment.
zmq_monitor: False
`

const heading = "# Written by `saltgate-shim join`. The minion's master is the shim on this host.\n"

// Migrated returns a drop-in's text with what the first release did not write.
func Migrated(text []byte) []byte {
	if !bytes.HasPrefix(text, []byte(heading)) || bytes.Contains(text, []byte("zmq_monitor")) {
		return text
	}
	return slices.Concat(bytes.TrimSpace(text), []byte("\n"+noMonitor))
}
