package upgrade

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

const candidatePrefix = "saltgate-shim-next-"

// SumOf returns a file's SHA-256, in hex.
func SumOf(path string) (string, error) { return copyAndSum(io.Discard, path) }

func copyAndSum(to io.Writer, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(to, sum), file)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// Request copies file to beside r's Program, if it has r's SHA256, and asks the shim in dir to try it.
func Request(ctx context.Context, dir, file string, r Record) (Record, error) {
	if Read(dir).IsUnderWay() { // first, as a trial holds the lock
		return r, ErrUnderWay
	}
	unlock, err := statedir.Lock(ctx, dir, lockName)
	if err != nil {
		return r, err
	}
	defer unlock()
	if Read(dir).IsUnderWay() {
		return r, ErrUnderWay
	}
	r.Candidate = filepath.Join(filepath.Dir(r.Program), candidatePrefix+strings.ToLower(rand.Text())+programSuffix)
	// The copy is what is checked, as somebody may change the original.
	err = statedir.WriteFrom(r.Candidate, 0o755, func(w io.Writer) error {
		sum, err := copyAndSum(w, file)
		if err == nil && sum != r.SHA256 {
			return wrongSum(file, sum)
		}
		return err
	})
	if err != nil {
		return r, fault.WithHint(err, "check the file's name, run this as root, and see that the program's disk has room")
	}
	if err := r.save(dir, Requested); err != nil {
		_ = os.Remove(r.Candidate) // it only wastes space
		return r, err
	}
	return r, nil
}

// ErrUnderWay refuses a second upgrade before the first has ended.
var ErrUnderWay = fault.New("see that the shim runs, and wait until `saltgate-shim status` shows its end", "another upgrade is under way")

func wrongSum(file, sum string) error {
	return fault.New("fetch it again, or check --sha256", "%s has another SHA-256: %s", file, sum)
}

// Cancel withdraws a request that no shim has taken up.
func Cancel(ctx context.Context, dir string) error {
	unlock, err := statedir.Lock(ctx, dir, lockName)
	if err != nil {
		return err
	}
	defer unlock()
	if r := Read(dir); r.Phase == Requested {
		return r.rollBack(dir, "the shim did not take it up")
	}
	return nil
}

// rollBack removes the candidate first, which makes room for the record on a full disk.
func (r Record) rollBack(dir, why string) error {
	_ = os.Remove(r.Candidate) // nothing starts it any more
	r.Why = why
	return r.save(dir, RolledBack)
}
