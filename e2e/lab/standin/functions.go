package standin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
)

const maxFile = 2 << 30

var errNoFunction = errors.New("no such function")

type arguments struct {
	listed []salt.Value
	named  salt.Map
	job    salt.Map // its fields, as Salt hands them to a function
}

func argumentsOf(job salt.Map) (a arguments) {
	for _, f := range job.Without("serial") {
		a.job = append(a.job, field("__pub_"+f.Key, f.Value))
	}
	for item := range job.Get("arg").Items() {
		if m := mapOf(item); m.Get("__kwarg__") != nil {
			a.named = merge(a.named, m.Without("__kwarg__"))
		} else {
			a.listed = append(a.listed, item)
		}
	}
	return a
}

// get returns a parameter by position or name, or empty text.
func (a arguments) get(i int, name string) salt.Value {
	if i < len(a.listed) {
		return a.listed[i]
	}
	if v := a.named.Get(name); v != nil {
		return v
	}
	return salt.Str("")
}

func (a arguments) after(n int) []salt.Value { return a.listed[min(n, len(a.listed)):] }

func (m *minion) call(ctx context.Context, fun string, a arguments) (salt.Value, error) {
	done := salt.Bool(true)
	var err error
	switch fun {
	case "test.ping":
	case "test.echo":
		return a.get(0, "text"), nil
	case "test.sleep":
		var length time.Duration
		length, err = time.ParseDuration(plain(a.get(0, "length")) + "s")
		if err == nil && !pause(ctx, length) {
			err = ctx.Err()
		}
	case "cmd.run":
		out, err := exec.CommandContext(ctx, "sh", "-c", a.get(0, "cmd").Text()).CombinedOutput()
		return salt.Str(strings.TrimSpace(string(out))), err
	case "pillar.items":
		return m.pillar(ctx)
	case "grains.get":
		if v := lookup(m.grains, a.get(0, "key").Text()); v != nil {
			return v, nil
		}
		return a.get(1, "default"), nil
	case "cp.get_file":
		return m.getFile(ctx, a.get(0, "path").Text(), a.get(1, "dest").Text())
	case "file.read":
		content, err := os.ReadFile(a.get(0, "path").Text())
		return salt.Str(content), err
	case "file.append":
		return appendLines(a.get(0, "path").Text(), a.after(1))
	case "event.send":
		err = m.fire(ctx, a.get(0, "tag").Text(), merge(merge(a.job, a.named.Without("tag", "data")), mapOf(a.get(1, "data"))).Pack())
	case "mine.send":
		name := a.get(0, "name").Text()
		v, err := m.call(ctx, cmp.Or(a.named.Get("mine_function").Text(), name), arguments{listed: a.after(1), named: a.named})
		if err == nil {
			_, err = m.request(ctx, "_mine", field("data", dict(field(name, v))), field("clear", salt.Bool(false)), stamp())
		}
		return salt.Bool(err == nil), nil
	case "mine.update":
		err = m.updateMine(ctx)
	case "mine.get":
		return m.request(ctx, "_mine_get", field("tgt", a.get(0, "tgt")), field("fun", a.get(1, "fun")),
			text("tgt_type", cmp.Or(a.get(2, "tgt_type").Text(), "glob")))
	case "mine.delete":
		_, err = m.request(ctx, "_mine_delete", field("fun", a.get(0, "fun")), stamp())
	case "mine.flush":
		_, err = m.request(ctx, "_mine_flush", stamp())
	case "saltutil.find_job":
		jid := plain(a.get(0, "jid"))
		if _, ok := m.running.Load(jid); ok {
			return dict(text("jid", jid)), nil
		}
		return dict(), nil
	default:
		err = errNoFunction
	}
	return done, err
}

func (m *minion) pillar(ctx context.Context) (salt.Value, error) {
	return m.request(ctx, "_pillar", field("grains", m.grains), field("saltenv", salt.Nil()), field("pillarenv", salt.Nil()),
		field("pillar_override", dict()), field("extra_minion_data", dict()), text("ver", "2"))
}

func (m *minion) fire(ctx context.Context, tag string, data salt.Value) error {
	_, err := m.request(ctx, "_minion_event", field("pretag", salt.Nil()), field("data", data), text("tag", tag))
	return err
}

// updateMine runs mine_functions. Each is a list of arguments or a map of
// them, and may name its mine_function.
func (m *minion) updateMine(ctx context.Context) error {
	var data salt.Map
	for _, f := range m.setting("mine_functions") {
		a := arguments{named: mapOf(f.Value)}
		for item := range f.Value.Items() {
			a.named = merge(a.named, mapOf(item))
			if !item.IsMap() {
				a.listed = append(a.listed, item)
			}
		}
		v, err := m.call(ctx, cmp.Or(a.named.Get("mine_function").Text(), f.Key), a)
		if err != nil {
			return fmt.Errorf("mine function %s: %w", f.Key, err)
		}
		data = append(data, field(f.Key, v))
	}
	if data == nil {
		return nil
	}
	_, err := m.request(ctx, "_mine", field("data", data.Pack()), field("clear", salt.Bool(false)), stamp())
	return err
}

// getFile returns dest, or empty text if the master has no such file.
func (m *minion) getFile(ctx context.Context, source, dest string) (salt.Value, error) {
	path, env := text("path", strings.TrimPrefix(source, "salt://")), text("saltenv", "base")
	hash, err := m.request(ctx, "_file_hash", path, env)
	if err != nil || !hash.IsMap() {
		return salt.Str(""), err
	}
	f, err := os.OpenFile(dest, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for at := int64(0); at < maxFile; {
		reply, err := m.request(ctx, "_serve_file", path, env, field("loc", salt.Int(at)))
		if err != nil {
			return nil, err
		}
		chunk, _ := lookup(reply, "data").Bytes()
		if len(chunk) == 0 {
			return salt.Str(dest), f.Close()
		}
		if _, err := f.Write(chunk); err != nil {
			return nil, err
		}
		at += int64(len(chunk))
	}
	return nil, errors.New("the file is too large")
}

// appendLines fails on a missing file, as Salt's file.append does.
func appendLines(path string, lines []salt.Value) (salt.Value, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	for _, line := range lines {
		_, failed := f.WriteString(plain(line) + "\n")
		err = errors.Join(err, failed)
	}
	return salt.Str(fmt.Sprintf(`Wrote %d lines to "%s"`, len(lines), path)), errors.Join(err, f.Close())
}
