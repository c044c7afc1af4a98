package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	surveyFile  = "saltgate-files.txt" // in cachedir; the names never leave the master
	maxSurveyed = 200_000
)

func (b *bridge) takeSurvey(*nats.Msg) {
	select {
	case b.surveys <- struct{}{}:
	default:
	}
}

// surveyFiles hashes what the master serves, whenever an admin's doctor asks.
func (b *bridge) surveyFiles(ctx context.Context) {
	for round := 1; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-b.surveys:
		}
		survey := bus.Survey{Round: round}
		lines, err := b.hashFiles(ctx)
		if text := []byte(strings.Join(lines, "")); err == nil {
			survey.Files, survey.Digest = len(lines), fmt.Sprintf("%x", sha256.Sum256(text))
			b.note("cannot write the list of files", masterfs.WriteFile(filepath.Join(b.master.Config().CacheDir, surveyFile), text, 0o600))
		} else {
			survey.Problem = fmt.Sprintf("%.200s", err)
		}
		b.health.update(func() { b.health.survey = survey })
		b.advertise()
	}
}

// hashFiles returns a sorted line for each file. It asks in turn with the minions.
func (b *bridge) hashFiles(ctx context.Context) (lines []string, err error) {
	ask := func(cmd string, fields ...salt.Field) (salt.Value, error) {
		release, err := b.turns.Turn(ctx, master.Queries, "")
		if err != nil {
			return nil, err
		}
		defer release()
		return b.master.Own(ctx, cmd, fields...)
	}
	envs, err := ask("_file_envs")
	for env := range envs.Items() {
		in := salt.Field{Key: "saltenv", Value: env}
		files, err := ask("_file_list", in, salt.Field{Key: "prefix", Value: salt.Str("")})
		b.dropFileLists()
		if err != nil {
			return nil, err
		}
		for path := range files.Items() {
			if len(lines) == maxSurveyed {
				return nil, errors.New("the master serves too many files to compare")
			}
			reply, err := ask("_file_hash", in, salt.Field{Key: "path", Value: path})
			if err != nil {
				return nil, err
			}
			hash, _ := salt.ParseMap(reply) // a file that has just gone has none
			lines = append(lines, fmt.Sprintf("%q %q %q\n", env.Text(), path.Text(), hash.Get("hsum").Text()))
		}
	}
	slices.Sort(lines)
	return lines, err
}
