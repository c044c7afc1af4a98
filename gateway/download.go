package gateway

import (
	"context"
	"net/http"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	maxDownloads = 256
	// A download must take a part in this time, so that strangers cannot hold all places for ever.
	downloadPart, partTime = 256 << 10, 20 * time.Second
	// A release has six programs. A gateway keeps them only while hosts are joining.
	maxPrograms, keepPrograms = 6, 10 * time.Minute
)

var errNoShim = fault.New("make a new line with `saltgate ca token --command`", "the CA has no shim with that hash")

// downloads hands out the CA's shims to anybody. They are no secret, and the line that fetches one checks its hash.
type downloads struct {
	ca      func() caapi.Client
	places  chan struct{}
	asks    *rate.Limiter // of the CA
	fetches singleflight.Group

	mu   sync.Mutex
	kept []program // the one that was last used comes last
}

type program struct {
	sum     string
	content []byte
	used    time.Time
}

func newDownloads(ca func() caapi.Client) *downloads {
	return &downloads{ca: ca, places: make(chan struct{}, maxDownloads), asks: rate.NewLimiter(2, 2*maxPrograms)}
}

func (d *downloads) serve(life context.Context, w http.ResponseWriter, r *http.Request) {
	select {
	case d.places <- struct{}{}:
		defer func() { <-d.places }()
	default:
		fail(w, http.StatusServiceUnavailable, fault.New("try again", "%d others are fetching a shim", maxDownloads))
		return
	}
	content, err := d.find(life, path.Base(r.URL.Path))
	switch {
	case err != nil:
		fail(w, http.StatusServiceUnavailable, err)
		return
	case content == nil:
		fail(w, http.StatusNotFound, errNoShim)
		return
	}
	socket, _ := r.Context().Value(socketKey{}).(*pendingConn)
	socket.admit() // a slow link needs longer than a stranger has
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	for part := range slices.Chunk(content, downloadPart) {
		_ = socket.SetWriteDeadline(time.Now().Add(partTime)) // or the write fails
		if _, err := w.Write(part); err != nil {
			return
		}
	}
}

// find returns nil if no replica of the CA has that program.
func (d *downloads) find(life context.Context, sum string) ([]byte, error) {
	if !wire.IsSHA256(sum) {
		return nil, nil
	}
	if content := d.use(program{sum: sum}); content != nil {
		return content, nil
	}
	found, err, _ := d.fetches.Do(sum, func() (any, error) { return d.fetch(life, sum) })
	content, _ := found.([]byte)
	return content, err
}

func (d *downloads) fetch(ctx context.Context, sum string) (_ []byte, failure error) {
	if isAllowed := d.asks.Allow(); !isAllowed {
		return nil, fault.New("try again", "too many shims are being asked for")
	}
	all := d.ca()
	for _, address := range all.Route.Addresses {
		one := all
		one.Route.Addresses = []string{address}
		content, err := caapi.GetShim.Call(ctx, one, sum)
		if len(content) > 0 {
			return d.use(program{sum: sum, content: content}), nil
		}
		if err != nil { // which strangers are not shown, as it has private addresses
			failure = fault.CADown.New("start `ca`", "the gateway cannot reach the CA")
		}
	}
	return nil, failure
}

// use returns the program's content, which is nil unless p has it or it is kept.
func (d *downloads) use(p program) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	if at := slices.IndexFunc(d.kept, func(kept program) bool { return kept.sum == p.sum }); at >= 0 {
		p = d.kept[at]
		d.kept = slices.Delete(d.kept, at, at+1)
	}
	if p.content != nil {
		p.used = time.Now()
		d.kept = append(d.kept, p)
		d.kept = slices.Delete(d.kept, 0, max(0, len(d.kept)-maxPrograms))
	}
	return p.content
}

func (d *downloads) dropUnused() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kept = slices.DeleteFunc(d.kept, func(p program) bool { return time.Since(p.used) > keepPrograms })
}
