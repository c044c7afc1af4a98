// Package backup encrypts the CA's backups with age, and takes them on a schedule.
//
// The commands backup and restore call it, and `up` and `ca serve` run a Schedule.
package backup

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"filippo.io/age"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/textfile"
)

// ageMagic starts every encrypted file.
const ageMagic = "age-encryption.org/"

func parseRecipients(texts ...string) ([]age.Recipient, error) {
	recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(texts, "\n")))
	if err != nil { // the text is left out, as it may be a secret key
		return nil, fault.New("pass the public key that age-keygen prints, which starts with age1", "that is no age recipient")
	}
	return recipients, nil
}

// CheckRecipient reports why text is not an age public key.
func CheckRecipient(text string) error {
	_, err := parseRecipients(text)
	return err
}

// Write writes a backup of d, which only the recipients can open if there are any.
func Write(w io.Writer, d ca.Dir, recipients []string, progress *ca.Progress) error {
	if len(recipients) == 0 {
		return d.Backup(w, progress)
	}
	parsed, err := parseRecipients(recipients...)
	if err != nil {
		return err
	}
	encrypted, err := age.Encrypt(w, parsed...)
	if err != nil {
		return err
	}
	return errors.Join(d.Backup(encrypted, progress), encrypted.Close())
}

// Decrypt returns what an encrypted backup holds, and any other as it is.
func Decrypt(r io.Reader, keyFile string) (io.Reader, error) {
	source := bufio.NewReader(r)
	if start, _ := source.Peek(len(ageMagic)); string(start) != ageMagic {
		return source, nil
	}
	if keyFile == "" {
		return nil, fault.New("pass the file with its age key as --identity", "the backup is encrypted")
	}
	text, err := textfile.Read(keyFile)
	if err != nil {
		return nil, fault.WithHint(err, "check --identity")
	}
	identities, err := age.ParseIdentities(bytes.NewReader(text))
	if err != nil {
		return nil, fault.New("pass the file that age-keygen wrote", "%s holds no age key", keyFile)
	}
	plain, err := age.Decrypt(source, identities...)
	if err != nil {
		return nil, fault.New("pass the key of a recipient that the backup was made for", "open the backup: %w", err)
	}
	return plain, nil
}
