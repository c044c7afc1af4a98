package master

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt"
)

// Wheel runs a wheel function as the master's own user, and returns its result.
func (c *Client) Wheel(ctx context.Context, fun string, arguments salt.Map) (salt.Value, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	key, err := c.userKey(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := c.call(ctx, salt.Wheel(fun, arguments, key))
	if err != nil {
		return nil, err
	}
	data := salt.Value(reply).Get("data")
	if success, _ := data.Get("success").Bool(); !success {
		why := cmp.Or(data.Get("return").Text(), salt.Value(reply).Get("error").Get("message").Text())
		return nil, fault.New("see the master's log", "wheel.%s failed: %q", fun, why[max(0, len(why)-300):])
	}
	return data.Get("return"), nil
}

// Publish has the master send out a job for a list of minions, as `salt` would.
func (c *Client) Publish(ctx context.Context, jid string, minions []string, fun string, arguments ...salt.Value) error {
	key, err := c.userKey(ctx)
	if err != nil {
		return err
	}
	reply, err := c.call(ctx, salt.Publish(jid, minions, fun, arguments, c.Config().User(), key))
	if err != nil {
		return err
	}
	answer := salt.Value(reply)
	if answer.Get("load").Get("jid").Text() == jid {
		return nil
	}
	why := cmp.Or(answer.Get("error").Get("message").Text(), answer.Get("load").Get("error").Text(), answer.Get("error").Text())
	return fault.New("see the master's log, and its publisher_acl_blacklist", "the master refused the job: %.300q", why)
}

// userKey returns the key that the master keeps for its own user.
func (c *Client) userKey(ctx context.Context) ([]byte, error) {
	// The key travels in clear, so whoever holds the port must first show that it is the master.
	if err := c.verify(ctx); err != nil {
		return nil, err
	}
	conf := c.Config()
	key, err := masterfs.ReadFile(filepath.Join(conf.CacheDir, "."+conf.User()+"_key"))
	return key, fault.WithHint(err, "run the bridge as root or as the master's user")
}

// verify asks something cheap, as only the master can answer under a session's key.
func (c *Client) verify(ctx context.Context) error {
	load := salt.Map{{Key: "cmd", Value: salt.Str("_file_envs")}}
	id, err := c.keys.AnyID(c.Config())
	if err != nil {
		return c.AsBridge(ctx, load)
	}
	_, err = c.Request(ctx, id, load)
	return err
}
