package wire

import "regexp"

// MaxShim bounds a program at ShimPath.
const MaxShim = 64 << 20

var sha256Form = regexp.MustCompile(`^[0-9a-f]{64}$`)

// IsSHA256 reports whether text can name one.
func IsSHA256(text string) bool { return sha256Form.MatchString(text) }
