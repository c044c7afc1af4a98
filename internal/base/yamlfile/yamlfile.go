// Package yamlfile is the one loader of YAML that people write. It keeps no state.
//
// Any value may be a password that lacks its quotes, so an error gives the line and never the value.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// QuoteHint is the next step when YAML has taken a value for something else.
const QuoteHint = "put the value in single quotes: YAML gives a leading !, #, &, *, | or > another meaning"

// Decode fills v from the only document in text, and leaves v alone if there is none.
// It follows aliases and merge keys. It refuses a key that is set twice, a key that a struct lacks, and a custom tag.
func Decode(text []byte, v any) error {
	position, err := findDocument(text)
	if err != nil || position == 0 {
		return err
	}
	// Only a Decoder can refuse unknown keys, so the text is read again.
	stream := yaml.NewDecoder(bytes.NewReader(text))
	stream.KnownFields(true)
	for range position - 1 {
		if err := stream.Decode(new(yaml.Node)); err != nil {
			return reword(err)
		}
	}
	return reword(stream.Decode(v))
}

// Resolve returns the node that n stands for, which is n itself unless it is an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Alias != nil {
		return n.Alias
	}
	return n
}

// IsNull reports whether n is YAML for no value.
func IsNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// findDocument returns the position, counted from 1, of the document that is not empty. It is 0 if all are.
func findDocument(text []byte) (int, error) {
	stream := yaml.NewDecoder(bytes.NewReader(text))
	found := 0
	for position := 1; ; position++ {
		var document yaml.Node
		err := stream.Decode(&document)
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err != nil {
			return 0, reword(err)
		}
		top := document.Content[0]
		switch {
		case IsNull(top):
			continue
		case found != 0:
			return 0, fault.New("remove the `---` between the settings", "line %d: a second YAML document starts", document.Line)
		case top.Kind != yaml.MappingNode:
			return 0, fault.New("write each setting as `key: value`, with a space after the colon", "it is not a map of settings")
		}
		if err := refuseTags(top); err != nil {
			return 0, err
		}
		found = position
	}
}

var standardTag = regexp.MustCompile(`^!!(str|int|float|bool|null|map|seq|merge|timestamp|binary|set|omap|python/\w+)$`)

// refuseTags finds values like !Secret, which the library would read as empty.
func refuseTags(n *yaml.Node) error {
	if n.Style&yaml.TaggedStyle != 0 && !standardTag.MatchString(n.Tag) {
		return fault.New(QuoteHint, "line %d: a value starts with !, which makes it a YAML tag", n.Line)
	}
	for _, child := range n.Content {
		if err := refuseTags(child); err != nil {
			return err
		}
	}
	return nil
}

var (
	unknownKey   = regexp.MustCompile(`field (.*) not found in type \S+`)
	repeatedKey  = regexp.MustCompile(`mapping key "(.*)" already defined at line \d+`)
	wrongKind    = regexp.MustCompile("(?s)cannot unmarshal !!(\\w+)( `.*`)? into \\S+")
	unknownAlias = regexp.MustCompile(`unknown anchor '.*' referenced`)
	syntaxError  = regexp.MustCompile(`^yaml: `)
)

// reword takes Go's type names, and the file's values, out of the library's errors.
func reword(err error) error {
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*yaml.TypeError](err); ok {
		message := wrong.Errors[0]
		message = unknownKey.ReplaceAllString(message, `there is no setting "$1"`)
		message = repeatedKey.ReplaceAllString(message, "$1 is set twice")
		message = wrongKind.ReplaceAllString(message, "a $1 does not belong here")
		return errors.New(message)
	}
	message := err.Error()
	switch {
	case unknownAlias.MatchString(message):
		return fault.New(QuoteHint, "a value starts with *, which makes it a YAML alias, and no anchor has that name")
	case strings.Contains(message, "UTF-8"), strings.Contains(message, "control characters"):
		return fault.New("save it as UTF-8", "it is not UTF-8, or holds a control character")
	case syntaxError.MatchString(message):
		const hint = "indent with spaces, and put a value that has punctuation in single quotes"
		return fault.WithHint(fmt.Errorf("invalid YAML: %s", syntaxError.ReplaceAllString(message, "")), hint)
	}
	return err
}
