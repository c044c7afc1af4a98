//go:build linux

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// asReleased runs do on the first release's programs and simulated shims. The names of its figures begin with "released".
func (r *run) asReleased(do func()) {
	if !r.compares {
		return
	}
	dir := filepath.Join(filepath.Dir(r.programs.Saltgate), "released")
	released, err := r.programs.Released(r.ctx, dir)
	r.check(err)
	build := exec.CommandContext(r.ctx, "go", "build", "-C", filepath.Join(dir, "source"), "-o", dir, "./bench")
	build.Stderr = os.Stderr
	r.check(build.Run())

	programs, load := r.programs, r.load
	defer func() { r.programs, r.load, r.isReleased = programs, load, false }()
	r.programs, r.load, r.isReleased = released, filepath.Join(dir, "bench"), true
	do()
}

// releasedIssuer speaks the first release's private API.
func releasedIssuer(ca caapi.Client) loadgen.Issuer {
	const issue caapi.Method[caapi.IssueRequest, caapi.Grant] = "/v1/issue"
	return func(ctx context.Context, request caapi.IssueRequest) (caapi.Grant, error) {
		request.Ephemeral = 0
		return issue.Call(ctx, ca, request)
	}
}
