package statedir

import (
	"errors"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// adminsOnly inherits nothing, and gives SYSTEM and Administrators all that lies below.
const adminsOnly = "O:BAD:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"

func makePrivate(dir string) error {
	private, err := windows.SecurityDescriptorFromString(adminsOnly)
	if err != nil {
		return err
	}
	path, err := windows.UTF16PtrFromString(dir)
	err = errors.Join(err, os.MkdirAll(filepath.Dir(dir), 0o700))
	if err != nil {
		return err
	}
	attributes := windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: private}
	if err := windows.CreateDirectory(path, &attributes); !errors.Is(err, windows.ERROR_ALREADY_EXISTS) {
		return fault.WithHint(wrap("create", dir, err), "run this as an administrator")
	}
	// Any user may make a directory in ProgramData first, or put a file in an administrator's.
	if err := CheckOwner(dir); err != nil {
		return err
	}
	list, _, err := private.DACL()
	if err == nil {
		err = windows.SetNamedSecurityInfo(
			dir, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION|windows.PROTECTED_DACL_SECURITY_INFORMATION, nil, nil, list, nil,
		)
	}
	if err != nil {
		return fault.WithHint(wrap("protect", dir, err), "run this as an administrator")
	}
	entries, err := os.ReadDir(dir) // now that nobody can add one
	for _, entry := range entries {
		if err := CheckOwner(filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return err
}

func wrap(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: op, Path: path, Err: err}
}

// CheckOwner refuses a directory or file of somebody who does not rule the system already.
func CheckOwner(dir string) error {
	owner, err := ownerOf(dir)
	if err != nil {
		return fault.WithHint(wrap("inspect", dir, err), "run this as an administrator")
	}
	if owner.IsWellKnown(windows.WinLocalSystemSid) || owner.IsWellKnown(windows.WinBuiltinAdministratorsSid) || ownsWindows(owner) {
		return nil
	}
	return fault.New("remove it, or pass a --dir that does not exist yet", "%s belongs to %s, who could read the key", dir, owner)
}

// ownsWindows is true of TrustedInstaller, and of the one user to whom Wine gives every file.
func ownsWindows(user *windows.SID) bool {
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return false
	}
	owner, err := ownerOf(system)
	return err == nil && owner.Equals(user)
}

func ownerOf(path string) (*windows.SID, error) {
	info, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.OWNER_SECURITY_INFORMATION)
	if err != nil {
		return nil, err
	}
	owner, _, err := info.Owner()
	if err == nil && owner == nil {
		return nil, errors.New("it has no owner")
	}
	return owner, err
}
