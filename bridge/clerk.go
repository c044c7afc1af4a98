package bridge

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/saltconf"
)

// For each return, Salt lists the job's directory and sorts its minions, so the cost of a
// job grows with the square of the fleet. With a successful return it then only writes
// two files and fires an event. The bridge does that in its place for returns that wait,
// once it has seen this master do exactly what it would have done itself.

const stampLayout = "2006-01-02T15:04:05.000000"

// habits is how one master files a return.
type habits struct {
	dirMode, fileMode fs.FileMode
	counted           bool // its events have a length in front
}

// filing is what a master makes of one return.
type filing struct {
	*passenger
	files map[string]salt.Value
	event salt.Map
}

// filingOf reports false for a return with which the master would do more.
func filingOf(p *passenger) (filing, bool) {
	packed, plain := salt.Plain(p.load.Pack())
	load, _ := salt.ParseMap(packed)
	if code, ok := load.Get("retcode").Int(); !plain || !ok || code != 0 || load.Get("return") == nil || load.Get("fun") == nil {
		return filing{}, false
	}
	result := salt.Map{{Key: "return", Value: load.Get("return")}, {Key: "retcode", Value: load.Get("retcode")}}
	if success := load.Get("success"); success != nil {
		result = result.With("success", success)
	}
	f := filing{p, map[string]salt.Value{"return.p": result.Pack()}, load}
	if out := load.Get("out"); out != nil {
		f.files["out.p"] = out
	}
	return f, true
}

func (f filing) eventAt(now time.Time) salt.Event {
	return salt.Event{Tag: f.tag(), Data: f.event.With("ts", salt.Int(now.Unix())).With("_stamp", salt.Str(now.UTC().Format(stampLayout))).Pack()}
}

// usualJobCache is false for settings whose effects one return would not show.
func usualJobCache(o saltconf.Options) bool {
	limit := o.Int("max_event_size")
	return cmp.Or(o.Text("master_job_cache"), "local_cache") == "local_cache" && !o.Bool("job_cache_store_endtime", false) && (limit == 0 || limit > 2*maxShared)
}

// openJob returns the directory of a job whose returns the master keeps.
func openJob(cacheDir, jid string) (*os.Root, error) {
	cache, err := os.OpenRoot(cacheDir)
	if err != nil {
		return nil, err
	}
	defer cache.Close()
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(jid)))
	job, err := cache.OpenRoot(filepath.Join("jobs", hash[:2], hash[2:]))
	if err != nil {
		return nil, err
	}
	_, unwanted := job.Stat("nocache")
	if _, err := job.Stat(".load.p"); err != nil || unwanted == nil {
		job.Close()
		return nil, errors.New("the master does not keep this job")
	}
	return job, nil
}

// observe compares f with what the master has made of the same return.
func (f filing) observe(job *os.Root, fired salt.Event) (habits, error) {
	fields := func(data salt.Value) map[string]string {
		plain, _ := salt.Plain(data)
		all := map[string]string{}
		for key, value := range plain.Pairs() {
			all[key.Text()] = string(value)
		}
		if _, err := time.Parse(stampLayout[:19], salt.Value(all["_stamp"]).Text()); err == nil {
			all["_stamp"], all["ts"] = "", ""
		}
		return all
	}
	if !maps.Equal(fields(fired.Data), fields(f.eventAt(time.Now()).Data)) {
		return habits{}, errors.New("its event for a return is another")
	}
	entries, err := fs.ReadDir(job.FS(), f.id)
	for name, want := range f.files {
		got, _ := job.ReadFile(filepath.Join(f.id, name))
		if got, _ = salt.Plain(got); err != nil || len(entries) != len(f.files) || !bytes.Equal(got, want) {
			return habits{}, errors.New("its files for a return are others")
		}
	}
	dir, err1 := job.Stat(f.id)
	file, err2 := job.Stat(filepath.Join(f.id, "return.p"))
	if err := errors.Join(err1, err2); err != nil {
		return habits{}, err
	}
	return habits{dir.Mode().Perm(), file.Mode().Perm(), fired.Counted}, nil
}

// write shows all of the files at once, and fails if the minion has returned before.
func (f filing) write(job *os.Root, h habits) (err error) {
	owner, err := job.Stat(".")
	draft := ".saltgate-" + rand.Text() // Salt passes over names with a dot
	if err = cmp.Or(err, job.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	for name, data := range f.files {
		path := filepath.Join(draft, name)
		err = cmp.Or(err, job.WriteFile(path, data, 0o600), job.Chmod(path, h.fileMode), ownLike(job.Lchown, path, owner))
	}
	if err = cmp.Or(err, job.Chmod(draft, h.dirMode), ownLike(job.Lchown, draft, owner)); err == nil {
		err = job.Rename(draft, f.id)
	}
	if err != nil {
		_ = job.RemoveAll(draft) // or it goes with the job
	}
	return err
}

// learnFiling looks at what the master has done with a batch.
func (b *bridge) learnFiling(batch []*passenger, tags []string) {
	q, conf := &b.batches, b.master.Config()
	if _, over := q.lesson(); over || !usualJobCache(conf.Options) || q.await(b.life, eventLag, tags...) != nil {
		return
	}
	q.mu.Lock()
	fired := q.latest
	q.mu.Unlock()
	at := slices.Index(tags, fired.Tag)
	if at < 0 {
		return
	}
	f, usual := filingOf(batch[at])
	job, err := openJob(conf.CacheDir, batch[at].jid)
	if err != nil {
		return
	}
	defer job.Close()
	if !usual || !q.beginLesson() {
		return
	}
	h, err := f.observe(job, fired)
	var bus net.Conn
	if err == nil {
		bus, err = b.dialBus(conf.FireAddr)
	}
	if err == nil {
		defer bus.Close()
		err = b.fireOnBus(bus, h, salt.Event{Tag: "saltgate/marker/" + rand.Text(), Data: salt.Map{{Key: "_stamp", Value: salt.Str(time.Now().UTC().Format(stampLayout))}}.Pack()})
	}
	b.endLesson(&h, err)
}

func (b *bridge) endLesson(h *habits, err error) {
	if err != nil {
		h = nil
		b.note("returns are left to the master to file", fault.WithHint(err, "nothing is lost, and the master needs more CPU"))
	} else {
		b.Log.Info("the bridge files returns that wait for the master")
	}
	b.batches.update(func() {
		if b.batches.taught { // or the master has restarted meanwhile
			b.batches.habits = h
		}
	})
}

// fireOnBus returns once the events have come back from the master's bus.
func (b *bridge) fireOnBus(bus net.Conn, h habits, events ...salt.Event) error {
	var frames []byte
	var tags []string
	for _, e := range events {
		e.Counted = h.counted
		frames, tags = append(frames, e.Frame()...), append(tags, e.Tag)
	}
	defer b.batches.expect(tags...)()
	err := bus.SetDeadline(time.Now().Add(markerWait))
	if err == nil {
		_, err = bus.Write(frames)
	}
	if err == nil {
		err = b.batches.await(b.health.whileUp(), markerWait, tags...)
	}
	if err != nil {
		return fmt.Errorf("fire on the master's event bus: %w", err)
	}
	return nil
}

// fileReturns settles the returns that it can, and leaves the rest.
func (b *bridge) fileReturns(batch []*passenger, h habits) (rest []*passenger) {
	bus, err := b.dialBus(b.master.Config().FireAddr)
	if err != nil {
		return batch
	}
	defer bus.Close()
	var filed []*passenger
	var events []salt.Event
	for _, p := range batch {
		if f, ok := filingOf(p); ok && b.file(f, h) {
			filed, events = append(filed, p), append(events, f.eventAt(time.Now()))
		} else {
			rest = append(rest, p)
		}
	}
	if err = b.fireOnBus(bus, h, events...); err != nil {
		b.endLesson(nil, err)
	}
	b.meters.filed.Add(uint64(len(filed)))
	for _, p := range filed {
		p.outcome <- err
	}
	return rest
}

// file reports whether it has.
func (b *bridge) file(f filing, h habits) bool {
	job, err := openJob(b.master.Config().CacheDir, f.jid)
	if err != nil {
		return false
	}
	defer job.Close()
	// Salt keeps a job for so long after this file has last changed.
	if err = job.Chtimes("jid", time.Now(), time.Now()); err == nil {
		err = f.write(job, h)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		b.note("a return is left to the master to file", fault.WithHint(err, "let the bridge write under the master's cachedir, or the master needs more CPU"))
	}
	return err == nil
}
