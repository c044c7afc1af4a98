// Package textfile reads the files that people write: settings, rules, secrets and PEM. It keeps no state.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize is far above any such file. It ends the reading of a device or a log that was named by mistake.
const maxSize = 16 << 20

// Read returns a file's text as UTF-8. A byte-order mark says whether the file is UTF-8 or UTF-16, and is dropped.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoded := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxSize>>20)
	}
	return text, nil
}
