package standin

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/salt"
)

// dict is a map to write. Go's own would lose the order.
func dict(fields ...salt.Field) salt.Value { return salt.Map(fields).Pack() }

func field(key string, v salt.Value) salt.Field { return salt.Field{Key: key, Value: v} }

func text(key, s string) salt.Field { return field(key, salt.Str(s)) }

// mapOf is empty for anything but a map.
func mapOf(v salt.Value) salt.Map {
	m, _ := salt.ParseMap(v)
	return m
}

func merge(into, from salt.Map) salt.Map {
	for _, f := range from {
		into = into.With(f.Key, f.Value)
	}
	return into
}

func textList(items []string) salt.Value {
	values := make([]salt.Value, len(items))
	for i, item := range items {
		values[i] = salt.Str(item)
	}
	return salt.List(values...)
}

// listOf is the empty list for anything but a list.
func listOf(v salt.Value) salt.Value {
	if v.IsList() {
		return v
	}
	return salt.List()
}

func texts(list salt.Value) (items []string) {
	for item := range list.Items() {
		items = append(items, item.Text())
	}
	return items
}

// plain is Python's str() of a scalar.
func plain(v salt.Value) string {
	if b, ok := v.Bytes(); ok {
		return string(b)
	}
	return toJSON(v)
}

func fromYAML(n *yaml.Node) salt.Value {
	var items []salt.Value
	for _, child := range n.Content {
		items = append(items, fromYAML(child))
	}
	switch n.Kind {
	case yaml.DocumentNode:
		return items[0]
	case yaml.SequenceNode:
		return salt.List(items...)
	case yaml.MappingNode:
		var m salt.Map
		for ; len(items) > 1; items = items[2:] {
			m = m.With(plain(items[0]), items[1])
		}
		return m.Pack()
	case yaml.ScalarNode, yaml.AliasNode:
	}
	var scalar any
	if n.Tag == "!!str" || n.Tag == "!!timestamp" || n.Decode(&scalar) != nil {
		return salt.Str(n.Value)
	}
	return pack.Encode(scalar)
}

// toJSON writes v with Python's spacing, and maps in their order.
func toJSON(v salt.Value) string {
	var parts []string
	switch {
	case v.IsList():
		for item := range v.Items() {
			parts = append(parts, toJSON(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case v.IsMap():
		for key, value := range v.Pairs() {
			parts = append(parts, toJSON(salt.Str(plain(key)))+": "+toJSON(value))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	var out strings.Builder
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	scalar, _ := pack.Decode[any](v)
	if b, ok := v.Bytes(); ok {
		scalar = string(b)
	}
	if enc.Encode(scalar) != nil {
		return strconv.Quote(fmt.Sprint(scalar))
	}
	return strings.TrimSuffix(out.String(), "\n")
}

var keyword = regexp.MustCompile(`(?s)^([^\d\W][\w.-]*)=((?:[^=].*)?)$`)

// parseArgs packs a command line's arguments as a job carries them.
func parseArgs(words []string) salt.Value {
	var args []salt.Value
	var named salt.Map
	for _, word := range words {
		if m := keyword.FindStringSubmatch(word); m != nil {
			named = named.With(m[1], parseArg(m[2]))
		} else {
			args = append(args, parseArg(word))
		}
	}
	if named != nil {
		args = append(args, named.With("__kwarg__", salt.Bool(true)).Pack())
	}
	return salt.List(args...)
}

// parseArg reads a word as YAML, but a list or map only if it is in brackets.
func parseArg(word string) salt.Value {
	var doc yaml.Node
	if strings.ContainsAny(word, "#\n") || yaml.Unmarshal([]byte(word), &doc) != nil || len(doc.Content) == 0 {
		return salt.Str(word)
	}
	if n := doc.Content[0]; n.Kind != yaml.ScalarNode && n.Style != yaml.FlowStyle {
		return salt.Str(word)
	}
	return fromYAML(&doc)
}
