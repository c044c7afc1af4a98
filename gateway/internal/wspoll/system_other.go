//go:build !linux

package wspoll

import (
	"context"
	"errors"
	"net"
	"syscall"
)

// Elsewhere no Read is impatient, so each socket keeps a goroutine.
type system struct{}

func newSystem() (*system, error) { return &system{}, nil }

func (*system) add(syscall.RawConn, uint32) error { return errors.ErrUnsupported }

func (*system) wait(ctx context.Context, _ func(uint32)) { <-ctx.Done() }

func rawOf(net.Conn) syscall.RawConn { return nil }

func readNow(syscall.RawConn, []byte) (int, error) { return 0, errors.ErrUnsupported }

func writeNow(syscall.RawConn, []byte) (int, error) { return 0, errors.ErrUnsupported }
