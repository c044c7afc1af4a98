package salt

import "slices"

// FileStat is the answer to _file_hash_and_stat.
type FileStat struct {
	Hash, HashType string
	Size           int64
	// Version differs once the file has changed. It is "" if the answer is unreadable. The master keeps a hash for as
	// long as the mtime is the same, so the rest of the stat counts too.
	Version string
}

// ParseFileStat returns the zero FileStat for an answer that it cannot read.
func ParseFileStat(answer Value) FileStat {
	const sizeField, atimeField = 6, 7
	parts := slices.Collect(answer.Items())
	if len(parts) != 2 {
		return FileStat{}
	}
	sum := parts[0].Get("hsum")
	stat := FileStat{Hash: sum.Text(), HashType: parts[0].Get("hash_type").Text(), Version: string(sum)}
	for i, field := range slices.Collect(parts[1].Items()) {
		if i == sizeField {
			stat.Size, _ = field.Int()
		}
		if i != atimeField {
			stat.Version += string(field)
		}
	}
	return stat
}
