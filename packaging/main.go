// Command packaging is `make dist`. The same commit and Go release give the same bytes.
// It is a module of its own, to keep the packagers out of the product's.
package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// root is the repository, as seen from this directory.
const root = ".."

const signatureFile = "SHA256SUMS.sig"

type release struct {
	version string // like v1.2.3
	time    time.Time
	scratch string
	files   map[string][]byte // by name
	shims   []target          // which the centre's packages carry
}

// target is one program, built for one system.
type target struct{ program, os, arch, path string }

func (t target) name() string { return t.program + "_" + t.os + "_" + t.arch }

func main() {
	out := flag.String("out", filepath.Join(root, "dist"), "`directory` to write to")
	version := flag.String("version", "", "`version` like v1.2.3 (default: the commit's tag, or its time and hash)")
	systems := flag.String("targets", "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64", "`list` of systems")
	key := flag.String("key", "", "SSH private key `file` with which to sign SHA256SUMS")
	flag.Parse()
	log.SetFlags(0)
	if err := run(*out, *version, *key, strings.Split(*systems, ",")); err != nil {
		log.Fatal("error: ", err)
	}
}

func run(out, version, key string, systems []string) error {
	r, err := describe(version)
	if err != nil {
		return err
	}
	r.scratch, err = os.MkdirTemp("", "saltgate-dist")
	if err != nil {
		return err
	}
	defer os.RemoveAll(r.scratch)
	built, err := r.buildAll(systems)
	if err != nil {
		return err
	}
	r.shims = slices.DeleteFunc(slices.Clone(built), func(t target) bool { return t.program != "saltgate-shim" })
	for _, t := range built {
		if err := r.pack(t); err != nil {
			return fmt.Errorf("pack %s: %w", t.name(), err)
		}
	}
	if err := r.sbom(built); err != nil {
		return err
	}
	if err := r.seal(key); err != nil {
		return err
	}
	return r.write(out)
}

func git(args ...string) (string, error) {
	out, err := exec.Command("git", append([]string{"-C", root}, args...)...).Output()
	return strings.TrimSpace(string(out)), err
}

// describe dates the release by its commit, or by SOURCE_DATE_EPOCH.
func describe(version string) (release, error) {
	commit, _ := git("log", "-1", "--abbrev=12", "--format=%ct %h")
	epoch, hash, _ := strings.Cut(commit, " ")
	if set := os.Getenv("SOURCE_DATE_EPOCH"); set != "" {
		epoch = set
	}
	seconds, err := strconv.ParseInt(epoch, 10, 64)
	if err != nil || version == "" && hash == "" {
		return release{}, errors.New("outside a git checkout, set SOURCE_DATE_EPOCH to a number and pass -version")
	}
	r := release{version: version, time: time.Unix(seconds, 0).UTC(), files: map[string][]byte{}}
	if version == "" {
		r.version, err = git("describe", "--tags", "--exact-match", "--match", "v[0-9]*")
		if err != nil {
			last, _ := git("describe", "--tags", "--abbrev=0", "--match", "v[0-9]*")
			if last == "" {
				last = "v0.0.0"
			}
			r.version = last + "+" + r.time.Format("20060102150405") + "." + hash // sorts after last
		}
		if changes, _ := git("status", "--porcelain"); changes != "" {
			log.Print("warning: the tree has changes that are not committed, so nobody can build this again")
		}
	}
	if !regexp.MustCompile(`^v\d+\.\d+\.\d+(-[\w.]+)?(\+[\w.]+)?$`).MatchString(r.version) {
		return r, fmt.Errorf("%q is no version like v1.2.3", r.version)
	}
	return r, nil
}

func (r release) buildAll(systems []string) (built []target, err error) {
	for _, system := range systems {
		goos, arch, _ := strings.Cut(system, "/")
		programs := []string{"saltgate-shim"}
		if goos == "linux" {
			programs = append(programs, "saltgate")
		}
		for _, program := range programs {
			t := target{program: program, os: goos, arch: arch}
			t.path = filepath.Join(r.scratch, t.name(), program)
			if goos == "windows" {
				t.path += ".exe"
			}
			if err := r.build(t); err != nil {
				return nil, fmt.Errorf("build %s: %w", t.name(), err)
			}
			built = append(built, t)
		}
	}
	return built, nil
}

func (r release) build(t target) error {
	build := exec.Command("go", "build", "-C", root, "-trimpath", "-buildvcs=false", "-tags=nobadger,nobbolt,nomysql,nopgx", "-o", t.path,
		"-ldflags=-s -w -X github.com/saltgate/saltgate/internal/command/cli.release="+r.version, "./cmd/"+t.program)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+t.os, "GOARCH="+t.arch, "GOAMD64=v1", "GOARM64=v8.0")
	build.Stderr = os.Stderr
	return build.Run()
}

func (r release) pack(t target) error {
	if err := r.archive(t); err != nil {
		return err
	}
	switch {
	case t.os == "linux":
		return r.packages(t)
	case t.os == "windows" && t.arch == "amd64": // wixl knows no arm64
		return r.msi(t)
	}
	return nil
}

// seal adds the checksums, and their signature if there is a key.
func (r release) seal(key string) error {
	var sums bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(r.files[name]), name)
	}
	r.files["SHA256SUMS"] = sums.Bytes()
	if key == "" {
		return nil
	}
	sign := exec.Command("ssh-keygen", "-q", "-Y", "sign", "-n", "saltgate-release", "-f", key)
	sign.Stdin, sign.Stderr = bytes.NewReader(sums.Bytes()), os.Stderr
	signature, err := sign.Output()
	if err != nil {
		return fmt.Errorf("sign with ssh-keygen, which needs the key's absolute path: %w", err)
	}
	r.files[signatureFile] = signature
	return nil
}

func (r release) write(out string) error {
	if err := os.MkdirAll(out, 0o755); err != nil { //nolint:gosec // it is for publishing
		return err
	}
	_ = os.Remove(filepath.Join(out, signatureFile)) // an earlier run's would be of other sums
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		if err := os.WriteFile(filepath.Join(out, name), r.files[name], 0o644); err != nil { //nolint:gosec // as above
			return err
		}
		fmt.Println(filepath.Join(out, name))
	}
	return nil
}
