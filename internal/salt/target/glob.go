package target

import (
	"strings"
	"unicode/utf8"
)

// Glob reports whether id certainly matches pattern, by Python's fnmatchcase.
func Glob(pattern, id string) bool { return match(pattern, id, false) }

// match answers doubt for a bracket that versions of Python read differently.
func match(pattern, id string, doubt bool) bool {
	if !utf8.ValidString(pattern) {
		return doubt
	}
	var starPattern, starID string
	starred := false
	for {
		if rest, ok := strings.CutPrefix(pattern, "*"); ok {
			pattern, starPattern, starID, starred = rest, rest, id, true
			continue
		}
		if pattern == "" && id == "" {
			return true
		}
		if pattern != "" && id != "" {
			c, size := utf8.DecodeRuneInString(id)
			if rest, ok := matchOne(pattern, c, doubt); ok {
				pattern, id = rest, id[size:]
				continue
			}
		}
		if !starred || starID == "" {
			return false
		}
		_, size := utf8.DecodeRuneInString(starID)
		starID = starID[size:]
		pattern, id = starPattern, starID
	}
}

// matchOne holds c against the element that starts pattern.
func matchOne(pattern string, c rune, doubt bool) (rest string, ok bool) {
	first, size := utf8.DecodeRuneInString(pattern)
	rest = pattern[size:]
	if first != '[' {
		return rest, first == '?' || first == c
	}
	body, negated := strings.CutPrefix(rest, "!")
	end := -1
	if body != "" {
		end = strings.IndexByte(body[1:], ']') // a first "]" is a member
	}
	if end < 0 {
		return rest, c == '['
	}
	set, found := []rune(body[:end+1]), false
	rest = body[end+2:]
	for ; len(set) > 0; set = set[1:] {
		low, high := set[0], set[0]
		if len(set) > 2 && set[1] == '-' {
			set, high = set[2:], set[2]
			if low > high || low == '-' || high == '-' {
				return rest, doubt
			}
		}
		found = found || low <= c && c <= high
	}
	return rest, found != negated
}
