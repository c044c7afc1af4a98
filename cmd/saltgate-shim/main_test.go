package main

import (
	"testing"

	"github.com/saltgate/saltgate/internal/command/cli/clitest"
)

func TestCommandLine(t *testing.T) { clitest.Check(t, program, "join", "run") }
