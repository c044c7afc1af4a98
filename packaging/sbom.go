package main

import (
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// bom is the part of CycloneDX 1.5 that says which modules are in which program.
type bom struct {
	Format      string `json:"bomFormat"`
	SpecVersion string `json:"specVersion"`
	Version     int    `json:"version"`
	Metadata    struct {
		Timestamp time.Time `json:"timestamp"`
		Component component `json:"component"`
	} `json:"metadata"`
	Components   []component  `json:"components"`
	Dependencies []dependency `json:"dependencies"`
}

type component struct {
	Ref     string `json:"bom-ref"`
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version"`
	PURL    string `json:"purl,omitempty"`
	Hashes  []hash `json:"hashes,omitempty"`
}

type hash struct {
	Algorithm string `json:"alg"`
	Content   string `json:"content"`
}

type dependency struct {
	Ref       string   `json:"ref"`
	DependsOn []string `json:"dependsOn"`
}

func library(path, version string) component {
	purl := "pkg:golang/" + path + "@" + url.QueryEscape(version)
	return component{Ref: purl, Type: "library", Name: path, Version: version, PURL: purl}
}

// sbom lists what the linker has recorded in each program, so it cannot differ from what ships.
func (r release) sbom(built []target) error {
	b := bom{Format: "CycloneDX", SpecVersion: "1.5", Version: 1}
	b.Metadata.Timestamp = r.time
	b.Metadata.Component = component{Ref: "saltgate", Type: "application", Name: "saltgate", Version: r.version}
	libraries := map[string]component{}
	for _, t := range built {
		program, used, err := r.examine(t)
		if err != nil {
			return err
		}
		uses := dependency{Ref: program.Ref}
		for _, l := range used {
			libraries[l.Ref] = l
			uses.DependsOn = append(uses.DependsOn, l.Ref)
		}
		b.Components = append(b.Components, program)
		b.Dependencies = append(b.Dependencies, uses)
	}
	for _, ref := range slices.Sorted(maps.Keys(libraries)) {
		b.Components = append(b.Components, libraries[ref])
	}
	text, err := json.MarshalIndent(b, "", "  ")
	r.files[fmt.Sprintf("saltgate_%s.cdx.json", strings.TrimPrefix(r.version, "v"))] = append(text, '\n')
	return err
}

func (r release) examine(t target) (program component, used []component, err error) {
	info, err := buildinfo.ReadFile(t.path)
	if err != nil {
		return program, nil, err
	}
	content, err := os.ReadFile(t.path)
	if err != nil {
		return program, nil, err
	}
	sum := sha256.Sum256(content)
	program = component{Ref: t.name(), Type: "application", Name: t.name(), Version: r.version}
	program.Hashes = []hash{{"SHA-256", hex.EncodeToString(sum[:])}}
	used = append(used, library("stdlib", strings.TrimPrefix(info.GoVersion, "go")))
	for _, module := range info.Deps {
		if module.Replace != nil {
			module = module.Replace
		}
		used = append(used, library(module.Path, module.Version))
	}
	return program, used, nil
}
