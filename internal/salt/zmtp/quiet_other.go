//go:build !unix

package zmtp

import "net"

// quiet cannot be known here, so no connection is used twice.
func quiet(net.Conn) bool { return false }
