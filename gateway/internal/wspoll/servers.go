package wspoll

import "sync"

// maxSpare is as many as one look at the system's events can need.
const maxSpare = 256

// servers keeps the goroutines that have served a socket, for the next. A new one would have to grow its stack first,
// which costs as much as decoding a small frame.
type servers struct {
	next    chan *Socket
	spare   chan struct{} // a place for each that waits
	stopped chan struct{}
	running sync.WaitGroup
}

func newServers() servers {
	return servers{next: make(chan *Socket), spare: make(chan struct{}, maxSpare), stopped: make(chan struct{})}
}

// serve does not wait.
func (all *servers) serve(s *Socket) {
	select {
	case all.next <- s:
	default:
		all.running.Go(func() { all.work(s) })
	}
}

func (all *servers) work(s *Socket) {
	for ; s != nil; s = all.await() {
		s.serve()
	}
}

// await returns nil if the goroutine is not needed.
func (all *servers) await() *Socket {
	select {
	case all.spare <- struct{}{}:
		defer func() { <-all.spare }()
	default:
		return nil
	}
	select {
	case s := <-all.next:
		return s
	case <-all.stopped:
		return nil
	}
}

// stop is called once no socket is left.
func (all *servers) stop() {
	close(all.stopped)
	all.running.Wait()
}
