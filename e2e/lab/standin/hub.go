package standin

import (
	"context"
	"net"
	"sync"
)

// highWater is ZeroMQ's default for what may wait for one subscriber.
const highWater = 1000

// hub sends each message to all present subscribers. Like a PUB socket, it
// drops what a slow one has no room for.
type hub struct {
	mu     sync.Mutex
	queues map[chan []byte]bool
}

func (h *hub) send(message []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for queue := range h.queues {
		select {
		case queue <- message:
		default:
		}
	}
}

// feed writes messages to conn until that fails or drain, its reader, returns.
func (h *hub) feed(conn net.Conn, write func([]byte) error, drain func()) {
	queue, gone := make(chan []byte, highWater), make(chan struct{})
	h.mu.Lock()
	h.queues[queue] = true
	h.mu.Unlock()
	go func() { defer close(gone); drain() }()
	for open := true; open; {
		select {
		case message := <-queue:
			open = write(message) == nil
		case <-gone:
			open = false
		}
	}
	h.mu.Lock()
	delete(h.queues, queue)
	h.mu.Unlock()
	conn.Close()
	<-gone
}

// serve handles the connections of l until ctx ends, and then closes them all.
func serve(ctx context.Context, l net.Listener, handle func(net.Conn)) {
	var conns sync.WaitGroup
	defer conns.Wait()
	defer context.AfterFunc(ctx, func() { l.Close() })()
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		conns.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			handle(conn)
		})
	}
}
