package standin

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

const noResponse = "Minion did not return. [No response]\nThe minions may not have all finished running and any remaining minions " +
	"will return upon completion. To look up the return data for this job later, run the following command:\n\nsalt-run jobs.lookup_jid "

// client is the salt command.
type client struct {
	invocation
	conf   saltconf.Master
	events chan salt.Event
}

func runSalt(ctx context.Context, in invocation) error {
	if len(in.args) < 2 {
		return errors.New("name a target and a function")
	}
	conf, err := saltconf.LoadMaster(in.dir)
	if err != nil {
		return err
	}
	bus, err := (&net.Dialer{Timeout: signInTimeout}).DialContext(ctx, conf.EventNetwork, conf.EventAddr)
	if err != nil {
		// Salt, too, exits with 0 here: only the output tells.
		in.log.Print(err)
		in.println(`"The salt master could not be contacted. Is master running?"`)
		return nil
	}
	c := client{in, conf, make(chan salt.Event)}
	var reader sync.WaitGroup
	defer reader.Wait()
	defer bus.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	reader.Go(func() { c.read(ctx, bus) })
	select {
	case <-c.events:
	case <-time.After(signInTimeout): // publishing says what is wrong
	}

	tgt, kind := salt.Str(in.args[0]), "glob"
	if in.list {
		tgt, kind = textList(listed(tgt)), "list"
	} else if in.grain {
		kind = "grain"
	}
	job, err := c.publish(ctx, tgt, kind, in.args[1], parseArgs(in.args[2:]))
	switch jid := job.Get("jid").Text(); {
	case err != nil:
		return err
	case jid == "":
		in.println("No minions matched the target. No command was sent, no jid was assigned.")
		if in.async {
			in.println("Executed command with job ID: 0")
			return nil
		}
		in.println("{}")
		in.log.Print("ERROR: No return received")
		return exitStatus(2)
	case in.async:
		in.println("Executed command with job ID: " + jid)
		return nil
	default:
		return c.gather(ctx, jid, texts(job.Get("minions")), texts(job.Get("missing")))
	}
}

func (c client) read(ctx context.Context, bus net.Conn) {
	for r := bufio.NewReader(bus); ; {
		event, err := salt.ReadEvent(r)
		if err != nil {
			return
		}
		select {
		case c.events <- event:
		case <-ctx.Done():
			return
		}
	}
}

func (c client) publish(ctx context.Context, tgt salt.Value, kind, fun string, args salt.Value) (salt.Map, error) {
	key, err := os.ReadFile(filepath.Join(c.conf.CacheDir, rootKeyFile))
	if err != nil {
		return nil, err
	}
	load := dict(text("cmd", "publish"), text("key", string(key)), text("fun", fun), field("arg", args),
		field("tgt", tgt), text("ret", ""), text("tgt_type", kind), text("user", "root"))
	reply, err := exchange(ctx, c.conf.RequestAddr, dict(text("enc", "clear"), field("load", load)), requestTimeout)
	if err == nil && !salt.Value(reply).IsMap() {
		err = &salt.ClearReply{Value: reply}
	}
	return mapOf(lookup(reply, "load")), err
}

// gather prints returns. After the timeout it asks the silent minions whether
// they still run the job, and gives up once none says so in time.
func (c client) gather(ctx context.Context, jid string, waiting, missing []string) error {
	timeout := time.Duration(c.timeout) * time.Second
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	var printed []string
	probe, running, failed := "", true, false
	for over := false; len(waiting) > 0 && !over; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-timer.C:
			over = !running
			if over {
				break
			}
			job, err := c.publish(ctx, textList(waiting), "list", "saltutil.find_job", textList([]string{jid}))
			if err != nil {
				return err
			}
			probe, running = job.Get("jid").Text(), false
			timer.Reset(time.Duration(cmp.Or(c.conf.Options.Int("gather_job_timeout"), 10)) * time.Second)
		case event := <-c.events:
			v := lookup(event.Data, "return")
			if strings.HasPrefix(event.Tag, "salt/job/"+probe+"/ret/") && len(mapOf(v)) > 0 {
				running = true
				timer.Reset(timeout)
			}
			if id, ok := strings.CutPrefix(event.Tag, "salt/job/"+jid+"/ret/"); ok && v != nil && !slices.Contains(printed, id) {
				retcode, _ := lookup(event.Data, "retcode").Int()
				printed, failed = append(printed, id), failed || retcode != 0
				waiting = slices.DeleteFunc(waiting, func(other string) bool { return other == id })
				c.println(toJSON(dict(field(id, v))))
			}
		}
	}
	for _, id := range append(waiting, missing...) {
		failed = true
		c.println(toJSON(dict(text(id, noResponse+jid))))
	}
	if failed {
		c.log.Print("ERROR: Minions returned with non-zero exit code")
		return exitStatus(1)
	}
	return nil
}
