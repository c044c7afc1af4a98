package route

import (
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
)

const (
	// aftermath is how long the daemon may take to do what a job has asked of it.
	aftermath = 10 * time.Second
	maxRecent = 1000
)

// Config says what a Router may look at.
type Config struct {
	Masters Masters
	// Publisher returns the bridge that published a job, or "".
	Publisher func(jid string) string
	// Daemons returns the processes that listen for jobs.
	Daemons func() []procs.Process
	// ProcDirs returns the directories in which Salt keeps a file for each running job.
	ProcDirs func() []string
	// OnJob is called before the minion gets a job that may ask its master.
	OnJob func()
	// Lineage is procs.Lineage.
	Lineage func(conn net.Conn, likely []int) ([]procs.Process, error)
}

// Router remembers the jobs that may still cause requests.
type Router struct {
	config Config

	mu     sync.Mutex
	recent []*job // oldest first
	runs   map[procs.Process]*run
}

// job is one that this process has delivered.
type job struct {
	jid       string
	functions []string
	run       *run
	process   procs.Process // once it has been seen
	delivered time.Time
	returned  time.Time
	served    map[string]bool // the commands that the daemon has sent for it
}

// New returns a router that knows no job.
func New(config Config) *Router { return &Router{config: config, runs: map[procs.Process]*run{}} }

// Delivering is called just before the minion gets a job.
func (r *Router) Delivering(jid, bridge string, load salt.Map) {
	j := &job{jid: jid, run: &run{bridge: bridge, published: true}, delivered: time.Now(), served: map[string]bool{}}
	for fun := range load.Get("fun").Items() {
		j.functions = append(j.functions, fun.Text())
	}
	if fun := load.Get("fun").Text(); fun != "" {
		j.functions = []string{fun}
	}
	if !slices.ContainsFunc(j.functions, mayAskMaster) {
		return
	}
	r.config.OnJob()
	if j.clearsCache() {
		r.running() // while their files are there
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.recent = slices.DeleteFunc(r.recent, func(old *job) bool { return !old.returned.IsZero() && time.Since(old.returned) > aftermath })
	r.recent = append(r.recent[max(0, len(r.recent)+1-maxRecent):], j)
}

// Returned is called when the minion has sent a job's return.
func (r *Router) Returned(jid string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range r.recent {
		if j.jid == jid {
			j.returned = time.Now()
		}
	}
}

// mayAskMaster is false for the functions with which masters poll.
func mayAskMaster(fun string) bool {
	return !strings.HasPrefix(fun, "test.") && !slices.Contains([]string{"saltutil.find_job", "saltutil.running", "saltutil.is_running"}, fun)
}

// causes maps a command that the daemon sends to the prefixes of the Salt functions that make it do so.
var causes = map[string][]string{
	"_pillar": {
		"saltutil.refresh_",
		"saltutil.pillar_refresh",
		"saltutil.sync_",
		"grains.set",
		"grains.del",
		"grains.append",
		"grains.remove",
	},
	"_minion_event": {"event."},
	"_mine":         {"mine.send", "mine.update"},
	"_mine_delete":  {"mine.delete"},
	"_mine_flush":   {"mine.flush"},
}

func (j *job) isMeantToCause(cmd string) bool {
	return slices.ContainsFunc(j.functions, func(fun string) bool {
		return slices.ContainsFunc(causes[cmd], func(start string) bool { return strings.HasPrefix(fun, start) })
	})
}

// causeOf returns the job that most likely made the daemon send cmd, or nil.
func (r *Router) causeOf(cmd string, running runningJobs) *job {
	r.mu.Lock()
	defer r.mu.Unlock()
	var seen, justDelivered []*job
	for _, j := range r.recent {
		switch {
		case running.has(j.jid), time.Since(j.returned) < aftermath:
			seen = append(seen, j)
		case time.Since(j.delivered) < aftermath: // it may be between its end and its return, or not be for this minion
			justDelivered = append(justDelivered, j)
		}
	}
	// Two masters may each have asked for a refresh, and then each gets one.
	for _, j := range slices.Concat(seen, justDelivered) {
		if j.isMeantToCause(cmd) && !j.served[cmd] {
			j.served[cmd] = true
			return j
		}
	}
	likeliestLast := slices.Concat(justDelivered, seen)
	if len(likeliestLast) == 0 {
		return nil
	}
	return likeliestLast[len(likeliestLast)-1]
}

// runOfJob returns the run of a job that has a process.
func (r *Router) runOfJob(jid, bridge string) *run {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range slices.Backward(r.recent) {
		if j.jid == jid {
			return j.run
		}
	}
	// It may have read before this shim started.
	return &run{bridge: bridge, published: true, hasRead: true}
}

// runOfProcess returns the run of a process that is no job of a master's.
func (r *Router) runOfProcess(p procs.Process) *run {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.runs[p] == nil {
		maps.DeleteFunc(r.runs, func(old procs.Process, _ *run) bool { return !old.Alive() })
		r.runs[p] = &run{}
	}
	return r.runs[p]
}

// runningJobs is the process id of each jid that runs. Schedules and salt-call have jids too.
type runningJobs []runningJob

type runningJob struct {
	jid string
	pid int
}

func (all runningJobs) has(jid string) bool {
	return slices.ContainsFunc(all, func(j runningJob) bool { return j.jid == jid })
}

// running returns the jobs that run now. It remembers their processes, as saltutil.clear_cache removes their files.
func (r *Router) running() runningJobs {
	running := readRunning(r.config.ProcDirs())
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range r.recent {
		at := slices.IndexFunc(running, func(found runningJob) bool { return found.jid == j.jid })
		switch {
		case at >= 0:
			j.process, _ = procs.Find(running[at].pid)
		case j.returned.IsZero() && j.process.PID != 0 && j.process.Alive():
			running = append(running, runningJob{j.jid, j.process.PID})
		}
	}
	return running
}

func (j *job) clearsCache() bool { return slices.Contains(j.functions, "saltutil.clear_cache") }

// jobWithoutFile returns a job that may have removed its file before its process was seen, or nil.
func (r *Router) jobWithoutFile() *job {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, j := range slices.Backward(r.recent) {
		if j.clearsCache() && len(j.functions) > 1 && j.returned.IsZero() && j.process.PID == 0 {
			return j
		}
	}
	return nil
}

// Running reports whether Salt has a live job in one of dirs.
func Running(dirs ...string) bool { return len(readRunning(dirs)) > 0 }

// PIDs returns the process id of each of those jobs, by its jid.
func PIDs(dirs ...string) map[string]int {
	pids := map[string]int{}
	for _, j := range readRunning(dirs) {
		pids[j.jid] = j.pid
	}
	return pids
}

// readRunning passes over the files of jobs that were killed.
func readRunning(dirs []string) (running runningJobs) {
	for _, dir := range dirs {
		entries, _ := os.ReadDir(dir) // there is none before the first job
		for _, entry := range entries {
			pid := pidIn(filepath.Join(dir, entry.Name()))
			if _, isRunning := procs.Find(pid); isRunning {
				running = append(running, runningJob{entry.Name(), pid})
			}
		}
	}
	return running
}

// pidIn reads no more than it must, as the file holds the job's arguments too. Salt writes the pid first.
func pidIn(path string) int {
	file, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer file.Close()
	decoder := msgpack.NewDecoder(file)
	fields, _ := decoder.DecodeMapLen() // it may be half written
	for range fields {
		key, err := decoder.DecodeString()
		if key == "pid" {
			pid, _ := decoder.DecodeInt()
			return pid
		}
		if err != nil || decoder.Skip() != nil {
			break
		}
	}
	return 0
}
