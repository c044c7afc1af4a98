package standin

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/salt/target"
)

func runKey(ctx context.Context, in invocation) error {
	conf, err := saltconf.LoadMaster(in.dir)
	if err != nil {
		return err
	}
	switch {
	case in.acceptID != "":
		return changeKeys(ctx, in, conf, "accept", in.acceptID, pending)
	case in.rejectID != "":
		return changeKeys(ctx, in, conf, "reject", in.rejectID, pending)
	case in.fingerID != "":
		printFingers(in, conf)
		return nil
	case in.deleteID != "":
		return changeKeys(ctx, in, conf, "delete", in.deleteID, keyDirs()...)
	case in.deleteAll:
		return changeKeys(ctx, in, conf, "delete", "*", keyDirs()...)
	}
	var lists salt.Map
	for _, state := range keyDirs() {
		lists = append(lists, field(state, textList(keyIDs(conf.PKIDir, state))))
	}
	in.println(toJSON(lists.Pack()))
	return nil
}

func printFingers(in invocation, conf saltconf.Master) {
	var found salt.Map
	for _, state := range keyDirs() {
		var fingers salt.Map
		for _, id := range keyIDs(conf.PKIDir, state) {
			if target.Glob(in.fingerID, id) {
				fingers = append(fingers, text(id, finger(filepath.Join(conf.PKIDir, state, id))))
			}
		}
		if fingers != nil {
			found = append(found, field(state, fingers.Pack()))
		}
	}
	in.println(toJSON(found.Pack()))
}

func changeKeys(ctx context.Context, in invocation, conf saltconf.Master, act, glob string, states ...string) error {
	var found salt.Map
	for _, state := range states {
		if ids := slices.DeleteFunc(keyIDs(conf.PKIDir, state), func(id string) bool { return !target.Glob(glob, id) }); len(ids) > 0 {
			found = append(found, field(state, textList(ids)))
		}
	}
	if found == nil {
		in.println("The key glob '" + glob + "' does not match any unaccepted keys.")
		return nil
	}
	done := strings.TrimSuffix(act, "e") + "ed"
	in.println("The following keys are going to be " + done + ":\n" + toJSON(found.Pack()))
	for _, state := range found {
		for _, id := range texts(state.Value) {
			path := filepath.Join(conf.PKIDir, state.Key, id)
			var err error
			switch act {
			case "accept":
				err = os.Rename(path, filepath.Join(conf.KeyDir, id))
			case "reject":
				err = os.Rename(path, filepath.Join(conf.PKIDir, rejected, id))
			default:
				err = errors.Join(os.Remove(path), os.RemoveAll(filepath.Join(conf.CacheDir, "minions", id)))
			}
			if err == nil && act != "accept" {
				err = writeFile(filepath.Join(conf.CacheDir, dropFile), nil)
			}
			if err != nil {
				return err
			}
			fireAt(ctx, conf, stamped("salt/key", dict(field("result", salt.Bool(true)), text("act", act), text("id", id))))
			in.println("Key for minion " + id + " " + done + ".")
		}
	}
	return nil
}

// fireAt puts an event on the master's bus, if the master is running.
func fireAt(ctx context.Context, conf saltconf.Master, event salt.Event) {
	dialer := net.Dialer{Timeout: time.Second}
	if conn, err := dialer.DialContext(ctx, conf.EventNetwork, fireAddr(conf)); err == nil {
		_, _ = conn.Write(event.Frame())
		conn.Close()
	}
}
