package standin

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// callPatience is about what Salt's seven tries of a sign-in take.
const callPatience = 35 * time.Second

func runCall(ctx context.Context, in invocation) error {
	if len(in.args) == 0 {
		return errors.New("name a function")
	}
	if in.local {
		return callLocally(in)
	}
	m, err := startMinion(ctx, in, callPatience, func(error) {})
	if err != nil {
		return err
	}
	// Salt's own opens the publish port too, though it wants no job.
	if conn, err := zmtp.Dial(ctx, m.publishAddr(), zmtp.Sub, maxMessage); err == nil {
		conn.Close()
	}
	result := m.execute(ctx, salt.Map{text("jid", "req"), text("fun", in.args[0]), field("arg", parseArgs(in.args[1:]))})
	switch retcode, _ := result.Get("retcode").Int(); retcode {
	case 0:
	case 254:
		in.log.Print(result.Get("return").Text())
		return exitStatus(255)
	default:
		return errors.New(result.Get("return").Text())
	}
	if err := m.sendReturn(ctx, result.Without("success")); err != nil {
		in.log.Printf("sending the return: %v", err)
	}
	in.println(toJSON(dict(field("local", result.Get("return")))))
	return nil
}

func callLocally(in invocation) error {
	if in.args[0] != "key.finger" {
		return errors.New("with --local, the stand-in has only key.finger")
	}
	conf, err := loadMinion(in.dir)
	if err == nil {
		in.println(toJSON(dict(text("local", finger(filepath.Join(conf.PKIDir, "minion.pub"))))))
	}
	return err
}
