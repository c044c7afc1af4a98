package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// pageSize lets a page reach an operator within the time that a gateway gives a call.
const pageSize = 20_000

// person is an admin, an operator or a viewer at the command line.
type person struct {
	cmd      *cobra.Command
	dir      string
	ca, nats []string
}

func personFlags(cmd *cobra.Command) *person {
	p := &person{cmd: cmd}
	dirFlag(cmd, &p.dir, defaultDir, "the CA, or your identity from \"saltgate login\"")
	caAddrFlag(cmd, &p.ca)
	return p
}

func consoleFlags(cmd *cobra.Command) *person {
	p := personFlags(cmd)
	natsURLFlag(cmd, &p.nats)
	return p
}

// roleOfPerson returns that of the identity in the directory, or else of the token. Opening it reports any other.
func roleOfPerson(s enrol.Service) identity.Role {
	token, _ := enrol.ParseToken(s.Token) // there may be none
	role := token.Role
	if self, err := identity.Load(s.Dir); err == nil {
		role = self.Name.Role
	}
	if role.IsPerson() {
		return role
	}
	return identity.Admin
}

func (p *person) identity() (*enrol.Keeper, error) {
	s := enrol.Service{Dir: ca.Dir{Path: p.dir}.AdminDir(), CA: p.ca, Log: slog.Default()}
	if _, err := os.Stat(s.Dir); errors.Is(err, os.ErrNotExist) {
		s.Dir = p.dir
	}
	if _, err := identity.Load(s.Dir); errors.Is(err, identity.ErrNone) {
		return nil, fault.WithHint(err, "pass the --dir of `saltgate up` or `ca init`, or run `saltgate login`")
	}
	s.Role = roleOfPerson(s)
	keeper, err := s.Open(p.cmd.Context())
	if err != nil {
		return nil, err
	}
	if err := keeper.RenewIfDue(p.cmd.Context()); err != nil {
		s.Log.Warn("cannot renew your certificate", fault.Attr(err))
	}
	return keeper, nil
}

// admin is identity for a command that reaches NATS, as only an admin may.
func (p *person) admin() (*enrol.Keeper, error) {
	keeper, err := p.identity()
	if err == nil && keeper.Current().Name.Role != identity.Admin {
		const hint = "use `saltgate page link` to open your provider's page"
		return nil, fault.New(hint, "this command is for admins, and you are %s", keeper.Current().Name)
	}
	return keeper, err
}

func ask[Req, Resp any](p *person, method caapi.Method[Req, Resp], req Req) (resp Resp, err error) {
	keeper, err := p.identity()
	if err != nil {
		return resp, err
	}
	return method.Call(p.cmd.Context(), keeper.Client(), req)
}

// askAll returns the items of every page.
func askAll[Req, T any, P caapi.Paged[Req]](p *person, method caapi.Method[Req, caapi.Page[T]], req Req) (all []T, err error) {
	keeper, err := p.identity()
	if err != nil {
		return nil, err
	}
	err = caapi.EachPage[Req, T, P](p.cmd.Context(), keeper.Client(), method, req, func(items []T) error {
		all = append(all, items...)
		return nil
	})
	return all, err
}

func query(fleet string) caapi.Query {
	return caapi.Query{InFleet: caapi.InFleet{Fleet: fleet}, Paging: caapi.Paging{Limit: pageSize}}
}

func (p *person) natsURLs(keeper *enrol.Keeper) []string {
	if len(p.nats) > 0 {
		return p.nats
	}
	return keeper.Addresses().NATS
}

// orFromNATS lets an admin look while the CA is down, as jobs still flow on a NATS cluster. It takes the CA's answer, and
// returns that unless it is such a failure.
func orFromNATS[T any](p *person, answer T, failure error, look func(context.Context, *admin.Watch) (T, error)) (T, error) {
	if !errors.Is(failure, caapi.ErrUnreached) {
		return answer, failure
	}
	keeper, err := p.admin()
	if err != nil {
		return answer, failure
	}
	watch, err := admin.Open(p.cmd.Context(), p.natsURLs(keeper), keeper)
	if err != nil {
		return answer, fault.CADown.Wrap(fmt.Errorf("%w; and %w", failure, err))
	}
	defer watch.Close()
	slog.Warn("the CA does not answer, so this is from NATS, and has no functions or returns", fault.Attr(failure))
	if err := watch.Await(p.cmd.Context(), "", bus.Patience); err != nil {
		return answer, err
	}
	return look(p.cmd.Context(), watch.Watch)
}
