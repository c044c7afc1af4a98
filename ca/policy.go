package ca

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/ca/internal/jwtcheck"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/textfile"
)

// policy is one reading of the admission file.
type policy struct {
	*rules.File
	text []byte
	keys []*jwtcheck.Keys // of each JWT rule
}

func readPolicy(path string) (*policy, error) {
	if path == "" {
		return &policy{File: &rules.File{}}, nil
	}
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fault.WithHint(err, "check --admission")
	}
	file, err := rules.Parse(path, text)
	if err != nil {
		return nil, err
	}
	p := &policy{File: file, text: text}
	for _, rule := range file.JWT {
		p.keys = append(p.keys, jwtcheck.KeysOf(rule))
	}
	return p, nil
}

// followPolicy works off the queues of the current policy, until ctx ends.
func (s *server) followPolicy(ctx context.Context) {
	for p := s.policy.Load(); s.Admission != "" && p != nil; {
		var readers sync.WaitGroup
		term, end := context.WithCancel(ctx)
		for _, q := range p.AWS.Queues {
			readers.Go(func() { s.followQueue(term, q, p.AWS.STSEndpoint) })
		}
		if p = s.nextPolicy(ctx, p); p != nil {
			s.policy.Store(p)
			s.Log.Info("admission rules read again", "aws", len(p.AWS.Rules), "jwt", len(p.JWT))
		}
		end()
		readers.Wait()
	}
}

// nextPolicy waits for the file to change and be sound, or returns nil.
func (s *server) nextPolicy(ctx context.Context, old *policy) *policy {
	var reported string
	// A text counts once it has been read twice, as an editor may be half-way.
	for last := old.text; retry.Sleep(ctx, time.Second/2); {
		text, err := textfile.Read(s.Admission)
		steady := bytes.Equal(text, last)
		if last = text; !steady || err == nil && bytes.Equal(text, old.text) {
			continue
		}
		next, err := readPolicy(s.Admission)
		if err == nil {
			return next
		}
		if err.Error() != reported {
			reported = err.Error()
			s.tally.Note("admission rules kept as they were", err)
		}
	}
	return nil
}
