package route

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
)

var (
	// ErrWhose means that jobs of two masters are running, and the request could be of either.
	ErrWhose = errors.New("jobs of two masters are running")
	// ErrUploadLost means that the start of an upload is not known to be on any master.
	ErrUploadLost = errors.New("the upload was interrupted")
)

// reads lists the commands whose answers come from a master's files and pillar.
var reads = []string{
	"_pillar", "_master_tops", "_master_opts", "_file_envs", "_file_list", "_file_list_emptydirs", "_dir_list", "_symlink_list",
	"_serve_file", "_file_find", "_file_hash", "_file_hash_and_stat",
}

// Caller is one local connection.
type Caller struct {
	router *Router
	conn   net.Conn

	mu      sync.Mutex
	lineage []procs.Process
	hidden  error
	owner   *owner // once it is known for good
	thread  *job   // that a connection of the daemon's was last taken for
	own     run    // of a connection that belongs to no job and no known process
	uploads map[string]wire.Bridge
	peer    wire.Bridge // that took the latest minion_pub
}

// owner is whose a request is.
type owner struct {
	run *run
	// isBounded is set for work with an end: a job, a schedule, salt-call. A daemon must outlive any master.
	isBounded bool
}

// NewCaller looks at nothing yet, as most connections only sign in.
func (r *Router) NewCaller(conn net.Conn) *Caller {
	return &Caller{router: r, conn: conn, uploads: map[string]wire.Bridge{}}
}

// Route returns the way of a request that needs an answer.
func (c *Caller) Route(load salt.Map) (Route, error) {
	cmd, masters := load.Get("cmd").Text(), c.router.config.Masters
	isRead := slices.Contains(reads, cmd)
	if masters.Spread() && (isRead || cmd == "_mine_get") {
		return Anywhere(masters), nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	whose, err := c.whose(cmd)
	if err != nil {
		return Route{}, err
	}
	route := Route{masters: masters, run: whose.run, reads: isRead, mayMove: !whose.isBounded || cmd == "_mine_get"}
	switch cmd {
	case "_file_recv":
		return c.routeUpload(route, load)
	case "minion_pub":
		route.done = func(bridge wire.Bridge) { c.update(func() { c.peer = bridge }) }
	case "pub_ret":
		if c.peer.ID != "" { // only that master has the returns
			route.run, route.mayMove = &run{bridge: c.peer.ID, hasRead: true}, false
		}
	}
	return route, nil
}

// routeUpload keeps a file to one master, which would take a part at any offset and say nothing.
func (c *Caller) routeUpload(route Route, load salt.Map) (Route, error) {
	route.reads = true // the files of a cp.push_dir belong together
	path := string(load.Get("path"))
	if offset, _ := load.Get("loc").Int(); offset == 0 {
		clear(c.uploads) // a connection sends one file at a time
		route.done = func(bridge wire.Bridge) { c.update(func() { c.uploads[path] = bridge }) }
		return route, nil
	}
	route.only = c.uploads[path]
	if route.only.ID == "" {
		return Route{}, ErrUploadLost
	}
	return route, nil
}

// EndUpload fails the rest of the upload that is under way.
func (c *Caller) EndUpload() { c.update(func() { clear(c.uploads) }) }

func (c *Caller) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// Master returns the bridge that should get a change of the mine or an event, or "" for any.
// Pinned says that a job of that master has caused it.
func (c *Caller) Master(load salt.Map) (bridge string, pinned bool) {
	if bridge := c.router.publisherOfEvent(load); bridge != "" {
		return bridge, true
	}
	if isDaemonsOwn(load) {
		return "", false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	whose, err := c.whose(load.Get("cmd").Text())
	if err != nil {
		return "", false
	}
	whose.run.mu.Lock()
	defer whose.run.mu.Unlock()
	return whose.run.bridge, whose.run.published
}

// publisherOfEvent returns the bridge of the job that an event names, or "".
func (r *Router) publisherOfEvent(load salt.Map) string {
	var jids []string
	// The tags of a job's start, progress and states have its jid in third place.
	if parts := strings.Split(load.Get("tag").Text(), "/"); len(parts) > 2 && parts[0] == "salt" {
		jids = append(jids, parts[2])
	}
	for key, value := range load.Get("data").Pairs() {
		if key.Text() == "__pub_jid" { // event.send adds this
			jids = append(jids, value.Text())
		}
	}
	for _, jid := range jids {
		if bridge := r.config.Publisher(jid); bridge != "" {
			return bridge
		}
	}
	return ""
}

// isDaemonsOwn reports whether load is an event that no job causes: those of beacons, which come as a list, and starts.
func isDaemonsOwn(load salt.Map) bool {
	tag := load.Get("tag").Text()
	isStart := strings.HasPrefix(tag, "salt/") && strings.HasSuffix(tag, "/start")
	return load.Get("events").IsList() || isStart || tag == "minion_start" || tag == "minion_ping"
}

// whose works out the owner of a request. The caller holds mu.
func (c *Caller) whose(cmd string) (owner, error) {
	if c.owner != nil {
		return *c.owner, nil
	}
	config := c.router.config
	daemons, running := config.Daemons(), c.router.running()
	if c.lineage == nil && c.hidden == nil {
		// The daemon comes first, since each of its jobs holds its connections too.
		likely := procs.PIDs(daemons)
		for _, j := range running {
			likely = append(likely, j.pid)
		}
		c.lineage, c.hidden = config.Lineage(c.conn, likely)
	}
	switch {
	case c.hidden != nil:
		return c.guessUnseen(cmd, running)
	case slices.Contains(daemons, c.lineage[0]):
		return c.guessForDaemon(cmd, running), nil
	}
	return c.ownerByLineage(daemons, running), nil
}

// ownerByLineage looks for a job among the ancestors too: parallel states, and a salt-call that a job runs, are its children.
func (c *Caller) ownerByLineage(daemons []procs.Process, running runningJobs) owner {
	var local *procs.Process // the nearest that runs a job of the minion's own
	for _, process := range c.lineage {
		if slices.Contains(daemons, process) {
			break
		}
		for _, j := range running {
			if j.pid != process.PID {
				continue
			}
			if bridge := c.router.config.Publisher(j.jid); bridge != "" {
				c.owner = &owner{c.router.runOfJob(j.jid, bridge), true}
				return *c.owner
			}
			local = cmp.Or(local, &process)
		}
	}
	if local != nil {
		c.owner = &owner{c.router.runOfProcess(*local), true}
		return *c.owner
	}
	isDaemonsChild := slices.ContainsFunc(c.lineage, func(p procs.Process) bool { return slices.Contains(daemons, p) })
	if j := c.router.jobWithoutFile(); j != nil && isDaemonsChild {
		return owner{j.run, true}
	}
	// salt-call asks for its pillar before it has a jid, so this is looked at again.
	return owner{c.router.runOfProcess(c.lineage[0]), false}
}

// guessForDaemon gives a request to the job that could have caused it. Under `multiprocessing: False` jobs are threads
// of the daemon, and each opens connections of its own.
func (c *Caller) guessForDaemon(cmd string, running runningJobs) owner {
	isThread := func(j *job) bool { return j != nil && slices.Contains(running, runningJob{j.jid, c.lineage[0].PID}) }
	_, isShared := causes[cmd] // all jobs have these sent on the daemon's own connection
	if isThread(c.thread) && !isShared {
		return owner{c.thread.run, true}
	}
	cause := c.router.causeOf(cmd, running)
	switch {
	case cause == nil:
		return owner{run: &run{}}
	case isThread(cause):
		c.thread = cause
		return owner{cause.run, true}
	}
	cause.run.mu.Lock()
	defer cause.run.mu.Unlock()
	return owner{run: &run{bridge: cause.run.bridge, published: true}}
}

// guessUnseen does without the process. That is safe as long as all running jobs are of one master.
func (c *Caller) guessUnseen(cmd string, running runningJobs) (owner, error) {
	bridges := c.router.mastersOf(running)
	_, isShared := causes[cmd]
	switch {
	case c.thread != nil && running.has(c.thread.jid) && !isShared:
		return owner{c.thread.run, true}, nil
	case bridges > 1:
		return owner{}, fmt.Errorf("%w, and %w", ErrWhose, c.hidden)
	}
	c.thread = c.router.causeOf(cmd, running)
	if c.thread == nil {
		return owner{run: &c.own}, nil
	}
	return owner{c.thread.run, running.has(c.thread.jid)}, nil
}

// mastersOf counts the masters whose jobs are running, less their polls.
func (r *Router) mastersOf(running runningJobs) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	bridges := map[string]bool{}
	for _, j := range r.recent {
		if running.has(j.jid) {
			bridges[r.config.Publisher(j.jid)] = true
		}
	}
	return len(bridges)
}
