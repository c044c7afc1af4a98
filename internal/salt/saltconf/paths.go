package saltconf

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// glob is Python's: sorted, and blind to hidden files unless asked for them.
func glob(dir, pattern string) []string {
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		home, _ := os.UserHomeDir()
		pattern = filepath.Join(home, rest)
	}
	if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(dir, pattern)
	}
	pattern = strings.ReplaceAll(pattern, "[!", "[^")
	paths, _ := filepath.Glob(pattern) // a bad pattern matches nothing, as in Python
	slices.Sort(paths)
	hidden := func(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }
	return slices.DeleteFunc(paths, func(path string) bool { return hidden(path) && !hidden(pattern) })
}

// Path returns a path setting. Salt moves it below root_dir, even if it is absolute.
func (o Options) Path(key, absent string) string {
	path := filepath.Clean(cmp.Or(o.Text(key), absent))
	root, err := filepath.Abs(cmp.Or(o.Text("root_dir"), "/"))
	if err != nil || strings.HasPrefix(path+"/", strings.TrimSuffix(root, "/")+"/") {
		return path
	}
	return filepath.Join(root, path)
}
