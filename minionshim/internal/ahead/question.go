package ahead

import (
	"slices"

	"github.com/saltgate/saltgate/internal/salt"
)

const (
	serveFile = "_serve_file"
	fileHash  = "_file_hash"
	fileStat  = "_file_hash_and_stat"
	fileList  = "_file_list"

	maxQuestion = 512 // bytes
)

// commands is what may be asked ahead. None changes anything, and pillar is not among them.
var commands = []string{serveFile, fileHash, fileList, "_file_find", "_file_list_emptydirs", "_dir_list", "_symlink_list", "_file_envs"}

// question is a load for the file server, split so that a like one can be made for another file or offset.
type question struct {
	cmd, env, path string
	offset         int64
	rest           string // the other fields, packed
}

// questionOf reports false for a load that is never asked ahead.
func questionOf(load salt.Map) (q question, ok bool) {
	q.cmd = load.Get("cmd").Text()
	// With gzip, the length of an answer does not tell the next offset.
	if !slices.Contains(commands, q.cmd) || load.Get("gzip") != nil || len(load.Pack()) > maxQuestion {
		return q, false
	}
	q.env, q.path = load.Get("saltenv").Text(), load.Get("path").Text()
	known := []string{"cmd"}
	if q.path != "" {
		known = append(known, "path")
	}
	if q.cmd == serveFile {
		q.offset, ok = load.Get("loc").Int()
		if !ok {
			return q, false
		}
		known = append(known, "loc")
	}
	q.rest = string(load.Without(known...).Pack())
	return q, true
}

// ofFile returns the question for the version of the file that q is a chunk of.
func (q question) ofFile() question {
	q.cmd, q.offset = fileStat, 0
	return q
}

func (q question) load() salt.Value {
	load := salt.Value(q.rest).WithField("cmd", salt.Str(q.cmd))
	if q.path != "" {
		load = load.WithField("path", salt.Str(q.path))
	}
	if q.cmd == serveFile {
		load = load.WithField("loc", salt.Int(q.offset))
	}
	return load
}
