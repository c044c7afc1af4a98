package cli

import (
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	levelFlag   = "log-level"
	formatFlag  = "log-format"
	logFileFlag = "log-file"

	maxLogFile = 10 << 20
)

// logSettings returns the level, and whether the format is JSON.
func logSettings(cmd *cobra.Command) (level slog.Level, asJSON bool, err error) {
	name, format := flagText(cmd, levelFlag), flagText(cmd, formatFlag)
	if strings.EqualFold(name, "warning") { // Salt's spelling
		name = "warn"
	}
	if level.UnmarshalText([]byte(name)) != nil {
		return level, false, fault.New("use debug, info, warn or error", "%.20q is not a log level", name)
	}
	if format != "text" && format != "json" {
		return level, false, fault.New("use text or json", "%.20q is not a log format", format)
	}
	return level, format == "json", nil
}

func startLog(cmd *cobra.Command, level *slog.LevelVar) error {
	first, asJSON, err := logSettings(cmd)
	if err != nil {
		return err
	}
	level.Set(first)
	var to io.Writer = os.Stderr
	if path := flagText(cmd, logFileFlag); path != "" {
		to = logFile{path, maxLogFile}
		if _, err := to.Write(nil); err != nil {
			return fault.WithHint(err, "pass a --log-file that this user may write to")
		}
	}
	if options := (&slog.HandlerOptions{Level: level}); asJSON {
		slog.SetDefault(slog.New(slog.NewJSONHandler(to, options)))
	} else {
		slog.SetDefault(slog.New(slog.NewTextHandler(to, options)))
	}
	return nil
}

// logFile keeps one full file beside the current one. It is opened for each line, so
// that anybody may move it away, on Windows too.
type logFile struct {
	path  string
	limit int64
}

func (l logFile) Write(line []byte) (int, error) {
	if info, err := os.Stat(l.path); err == nil && info.Mode().IsRegular() && info.Size()+int64(len(line)) > l.limit {
		if err := os.Rename(l.path, l.path+".1"); err != nil && info.Size() > 2*l.limit { // a reader may hold it for a while
			return 0, err
		}
	}
	f, err := os.OpenFile(l.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Write(line)
}
