package rules

import (
	"regexp"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Template is an id with names in braces.
type Template string

var placeholder = regexp.MustCompile(`\{[^{}]+\}`)

func (t Template) check() error {
	if t == "" || strings.ContainsAny(placeholder.ReplaceAllString(string(t), ""), `{}/\`) {
		return fault.New(`write it like "web-{name}"`, "the id %.80q is empty, or has a stray brace or slash", t)
	}
	return nil
}

// Expand replaces each name with its value, which must not be empty.
func (t Template) Expand(value func(name string) string) (id string, err error) {
	id = placeholder.ReplaceAllStringFunc(string(t), func(match string) string {
		name, last := strings.CutSuffix(match[1:len(match)-1], ":last")
		v := value(name)
		if last {
			v = v[strings.LastIndex(v, "/")+1:]
		}
		if v == "" {
			err = fault.New("mend the rule's `id`", "there is no value for %.80s", match)
		}
		return v
	})
	return id, err
}
