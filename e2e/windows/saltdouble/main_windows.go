// Command saltdouble takes the place of Salt's installation under Wine, and passes all on to the test, which has a Salt
// on Linux. With the argument "service" it is the service salt-minion, and otherwise Salt's python.exe.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows/svc"
)

func main() {
	var err error
	if os.Args[1] == "service" {
		err = svc.Run("salt-minion", minion{})
	} else {
		err = call("python?"+url.Values{"arg": os.Args[1:]}.Encode(), os.Stdin, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// call finds the test by a file beside this program, as a service has an environment of its own.
func call(path string, in io.Reader, out io.Writer) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	base, err := os.ReadFile(filepath.Join(filepath.Dir(program), "test.url"))
	if err != nil {
		return err
	}
	resp, err := http.Post(string(base)+"/"+path, "text/plain", in)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(resp.Body) // the status is enough
		return fmt.Errorf("%s: %s", resp.Status, why)
	}
	_, err = io.Copy(out, resp.Body)
	return err
}

type minion struct{}

func (minion) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (ownCode bool, code uint32) {
	if err := call("start", nil, io.Discard); err != nil {
		return true, 1
	}
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop}
	for request := range requests {
		if request.Cmd == svc.Stop {
			break
		}
		status <- request.CurrentStatus
	}
	if err := call("stop", nil, io.Discard); err != nil {
		return true, 1
	}
	return false, 0
}
