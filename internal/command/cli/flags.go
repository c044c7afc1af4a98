package cli

import (
	"github.com/saltgate/saltgate/internal/base/timespan"

	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/address"
)

// flagText returns a flag's value, or "" if cmd has no such flag.
func flagText(cmd *cobra.Command, name string) string {
	if f := cmd.Flags().Lookup(name); f != nil {
		return f.Value.String()
	}
	return ""
}

// Address adds a flag for where to listen.
func Address(cmd *cobra.Command, p *string, name, value, usage string) {
	Checked(cmd, p, name, value, usage, address.CheckListen)
}

// Checked adds a flag whose value must pass check.
func Checked(cmd *cobra.Command, p *string, name, value, usage string, check func(string) error) {
	*p = value
	cmd.Flags().Var(&checked{p, check}, name, usage)
}

type checked struct {
	value *string
	check func(string) error
}

func (*checked) Type() string     { return "string" }
func (c *checked) String() string { return *c.value }

func (c *checked) Set(text string) error {
	text = strings.TrimSpace(text)
	if err := c.check(text); err != nil {
		return err
	}
	*c.value = text
	return nil
}

// Strings adds a flag that may be repeated, or hold several values with commas between them. Each must pass check.
func Strings(cmd *cobra.Command, p *[]string, name, usage string, check func(string) error) {
	cmd.Flags().Var(&list{p, check}, name, usage)
}

type list struct {
	items *[]string
	check func(string) error
}

func (*list) Type() string     { return "list" }
func (l *list) String() string { return strings.Join(*l.items, ",") }

func (l *list) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		if err := l.check(item); err != nil {
			return err
		}
		*l.items = append(*l.items, item)
	}
	return nil
}

const day = timespan.Day

// Duration adds a flag for a time that is not negative, and may be in days.
func Duration(cmd *cobra.Command, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	cmd.Flags().Var((*duration)(p), name, usage)
}

type duration time.Duration

func (*duration) Type() string { return "duration" }

func (d *duration) String() string {
	t := time.Duration(*d)
	switch {
	case t == 0:
		return "0"
	case t%day == 0:
		return strconv.Itoa(int(t/day)) + "d"
	case t%time.Hour == 0:
		return strings.TrimSuffix(t.String(), "0m0s")
	}
	return t.String()
}

func (d *duration) Set(text string) error {
	t, err := timespan.Parse(text)
	if err == nil {
		*d = duration(t)
	}
	return err
}
