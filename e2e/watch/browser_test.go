package watch

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// browser is one tab of a real Chromium. The few commands that it needs are less than
// what a library would add to each cold build.
type browser struct {
	*lab.Lab
	commands, answers *os.File
	reader            *bufio.Reader
	serial            int
	session           string
}

func newBrowser(t *testing.T, l *lab.Lab) *browser {
	labtest.Need(t, "chromium")
	pipe := func(name string) *os.File {
		l.Check(syscall.Mkfifo(l.Path(name), 0o600))
		f, err := os.OpenFile(l.Path(name), os.O_RDWR, 0)
		l.Check(err)
		l.Cleanup(func() { f.Close() })
		return f
	}
	b := &browser{Lab: l, commands: pipe("commands"), answers: pipe("answers")}
	b.reader = bufio.NewReader(b.answers)
	// It can look up no name, so its own errands go nowhere.
	l.Daemon(
		"chromium", "sh", "-c", `cd "$0" && HOME=$0 TMPDIR=$0 exec chromium "$@" 3<commands 4>answers`, l.Dir, "--headless",
		"--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--remote-debugging-pipe", "--user-data-dir="+l.Path("profile"),
		"--hide-scrollbars", "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	).Start()
	tab := call[struct{ TargetID string }](b, "Target.createTarget", `{"url": "about:blank"}`)
	b.session = call[struct{ SessionID string }](
		b, "Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, tab.TargetID),
	).SessionID
	b.resize(1200, 840)
	return b
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text)
	return quoted
}

func call[R any](b *browser, method, params string) R {
	b.Helper()
	b.serial++
	_, err := fmt.Fprintf(b.commands, `{"id": %d, "sessionId": %q, "method": %q, "params": %s}`+"\x00", b.serial, b.session, method, params)
	b.Check(err)
	b.Check(b.answers.SetReadDeadline(time.Now().Add(lab.Patience)))
	for {
		text, err := b.reader.ReadString(0)
		b.Check(err)
		answer := lab.Decode[struct {
			ID     int
			Result R
			Error  json.RawMessage
		}](b.Lab, strings.TrimSuffix(text, "\x00"))
		if answer.Error != nil && method != "Runtime.evaluate" { // which fails as a page is left
			b.Fatalf("%s: %s", method, answer.Error)
		}
		if answer.ID == b.serial {
			return answer.Result
		}
	}
}

func (b *browser) open(url string) {
	b.Helper()
	b.eval(`window.isOld = true`)
	defer b.awaitPage()
	call[struct{}](b, "Page.navigate", fmt.Sprintf(`{"url": %q}`, url))
}

func (b *browser) eval(script string) string {
	type value struct{ Value string }
	return call[struct{ Result value }](b, "Runtime.evaluate", fmt.Sprintf(`{"expression": %s}`, quote("String("+script+")"))).Result.Value
}

func (b *browser) typeText(id, text string) {
	b.eval(fmt.Sprintf(`(field => (field.focus(), field.select()))(document.getElementById(%q))`, id))
	call[struct{}](b, "Input.insertText", fmt.Sprintf(`{"text": %s}`, quote(text)))
}

// shows waits until the element has each of these texts, with any white space as one blank.
func (b *browser) shows(selector string, texts ...string) {
	b.Helper()
	for _, want := range texts {
		b.Until(selector+" shows "+want, func() error {
			got := strings.Join(strings.Fields(b.eval(fmt.Sprintf(`document.querySelector(%q+":not([hidden])").innerText`, selector))), " ")
			return lab.Unless(strings.Contains(got, want), "it has %q", got)
		})
	}
}

// is waits until a script has that value.
func (b *browser) is(script, want string) {
	b.Helper()
	b.Until(script+" is "+want, func() error {
		got := b.eval(script)
		return lab.Unless(got == want, "it is %q", got)
	})
}

// click follows a link, and waits for the next page and its script.
func (b *browser) click(selector string) {
	b.Helper()
	b.is(fmt.Sprintf(`document.querySelector(%q) !== null`, selector), "true")
	b.eval(fmt.Sprintf(`(window.isOld = true, document.querySelector(%q).click())`, selector))
	b.awaitPage()
}

func (b *browser) awaitPage() {
	b.Helper()
	b.is(`!window.isOld && document.readyState`, "complete")
}

// awaitRefresh returns once the script has fetched the page again.
func (b *browser) awaitRefresh() {
	b.Helper()
	const clock = `document.getElementById("clock").textContent`
	b.is(fmt.Sprintf("%s !== %s", clock, quote(b.eval(clock))), "true")
}

func (b *browser) resize(width, height int) {
	metrics := fmt.Sprintf(`{"width": %d, "height": %d, "deviceScaleFactor": 1, "mobile": false}`, width, height)
	call[struct{}](b, "Emulation.setDeviceMetricsOverride", metrics)
}

// picture saves one for a person to look at, if -pictures names a directory.
func (b *browser) picture(name string) {
	if *pictures != "" {
		b.screenshot(filepath.Join(*pictures, name+".png"))
	}
}

func (b *browser) screenshot(path string) {
	b.Check(os.WriteFile(path, call[struct{ Data []byte }](b, "Page.captureScreenshot", "{}").Data, 0o600))
}
