package standin

import (
	"cmp"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// minionConfig is the part of a minion's configuration that the stand-ins know.
type minionConfig struct {
	ID, PKIDir string
	Options    saltconf.Options
}

func loadMinion(dir string) (minionConfig, error) {
	options, err := saltconf.Load(dir, "minion")
	return minionConfig{idOf(options), options.Path("pki_dir", "/etc/salt/pki/minion"), options}, err
}

func idOf(options saltconf.Options) string {
	cached, _ := os.ReadFile(options.Path("", "/etc/salt/minion_id"))
	host, _ := os.Hostname()
	return cmp.Or(options.Text("id"), strings.TrimSpace(string(cached)), host)
}

// fireAddr is where events go into a master's bus.
func fireAddr(conf saltconf.Master) string {
	return filepath.Join(filepath.Dir(conf.EventAddr), "master_event_pull.ipc")
}

type configSetting struct {
	Text  string   `json:"text"`
	Items []string `json:"items"`
	File  string   `json:"file"`
}

// answerShim stands in for the Python by which a shim asks Salt for a minion's configuration.
func answerShim(question string, out io.Writer) error {
	var request struct {
		Dir     string
		Keys    []string
		Pending map[string]string
	}
	if err := json.Unmarshal([]byte(question), &request); err != nil {
		return err
	}
	options, err := saltconf.Load(request.Dir, "minion")
	if err != nil {
		return json.NewEncoder(out).Encode(map[string]string{"unreadable": err.Error()})
	}
	settings := map[string]configSetting{}
	files := []string{filepath.Join(request.Dir, "minion")}
	for _, key := range request.Keys {
		setting := configSetting{Text: options.Text(key), File: options.File(key)}
		if setting.Text == "" {
			setting.Items = options.List(key)
		}
		settings[key] = setting
	}
	for key, text := range map[string]string{"id": idOf(options), "hash_type": "sha256", "transport": "zeromq", "master_type": "str"} {
		settings[key] = configSetting{Text: cmp.Or(settings[key].Text, text), File: settings[key].File}
	}
	settings["pki_dir"] = configSetting{Text: options.Path("pki_dir", "/etc/salt/pki/minion")}
	settings["cachedir"] = configSetting{Text: options.Path("cachedir", "/var/cache/salt/minion")}
	for path, text := range request.Pending {
		var pending map[string]string
		if err := yaml.Unmarshal([]byte(text), &pending); err != nil {
			return err
		}
		for key, value := range pending {
			if file := options.File(key); file == files[0] || file <= path {
				settings[key] = configSetting{Text: value, File: path}
			}
		}
		files = append(files, path)
	}
	return json.NewEncoder(out).Encode(struct {
		Settings map[string]configSetting `json:"settings"`
		Files    []string                 `json:"files"`
	}{settings, files})
}
