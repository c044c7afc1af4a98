package cloud

import (
	"context"
	"crypto/md5" //nolint:gosec // SQS's checksum
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Queue is an SQS queue, in the JSON protocol.
type Queue struct {
	URL      string
	Endpoint string

	mu         sync.Mutex
	visibility time.Duration
	messages   []*message
}

type message struct {
	MessageID     string `json:"MessageId"`
	ReceiptHandle string // the newest; no other deletes it
	Body          string
	MD5OfBody     string

	hidden   time.Time
	receives int
}

type batchEntry struct {
	ID            string `json:"Id"`
	ReceiptHandle string `json:",omitempty"`
}

type queueRequest struct {
	QueueURL            string `json:"QueueUrl"`
	MaxNumberOfMessages int
	WaitTimeSeconds     int
	ReceiptHandle       string
	Entries             []batchEntry
}

type queueAnswer struct {
	Messages   []message    `json:",omitempty"`
	Successful []batchEntry `json:",omitempty"`
	Error      string       `json:"__type,omitempty"`
}

func newQueue(t T, account string) *Queue {
	q := &Queue{URL: "https://sqs." + Region + ".invalid/" + account + "/saltgate", visibility: 30 * time.Second}
	q.Endpoint = serve(t, http.HandlerFunc(q.answer))
	return q
}

// SetVisibility sets how long a received message stays hidden.
func (q *Queue) SetVisibility(d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.visibility = d
}

// Send adds messages.
func (q *Queue) Send(bodies ...string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, body := range bodies {
		sum := md5.Sum([]byte(body)) //nolint:gosec // SQS's checksum
		q.messages = append(q.messages, &message{MessageID: rand.Text(), Body: body, MD5OfBody: fmt.Sprintf("%x", sum)})
	}
}

// Backlog is how many messages are not deleted, and how often those were received.
func (q *Queue) Backlog() (messages, receives int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, m := range q.messages {
		receives += m.receives
	}
	return len(q.messages), receives
}

func (q *Queue) answer(w http.ResponseWriter, r *http.Request) {
	var req queueRequest
	var answer queueAnswer
	switch action := r.Header.Get("X-Amz-Target"); {
	case !strings.Contains(r.Header.Get("Authorization"), "/"+Region+"/sqs/aws4_request"):
		answer.Error = "InvalidSecurity"
	case json.NewDecoder(r.Body).Decode(&req) != nil, req.MaxNumberOfMessages > 10, req.WaitTimeSeconds > 20, len(req.Entries) > 10:
		answer.Error = "InvalidParameterValue"
	case req.QueueURL != q.URL:
		answer.Error = "QueueDoesNotExist"
	case action == "AmazonSQS.ReceiveMessage":
		answer.Messages = q.poll(r.Context(), max(req.MaxNumberOfMessages, 1), time.Duration(req.WaitTimeSeconds)*time.Second)
	case action == "AmazonSQS.DeleteMessage":
		q.delete(req.ReceiptHandle)
	case action == "AmazonSQS.DeleteMessageBatch" && len(req.Entries) == 0:
		answer.Error = "EmptyBatchRequest"
	case action == "AmazonSQS.DeleteMessageBatch":
		for _, entry := range req.Entries {
			q.delete(entry.ReceiptHandle)
			answer.Successful = append(answer.Successful, batchEntry{ID: entry.ID})
		}
	default: // what the least policy leaves out
		answer.Error = "AccessDenied"
	}
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	if answer.Error != "" {
		w.WriteHeader(http.StatusBadRequest)
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func (q *Queue) poll(ctx context.Context, most int, wait time.Duration) []message {
	for deadline := time.Now().Add(wait); ; {
		if found := q.receive(most); len(found) > 0 || time.Now().After(deadline) {
			return found
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (q *Queue) receive(most int) (found []message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for _, m := range q.messages {
		if len(found) < most && now.After(m.hidden) {
			m.hidden, m.ReceiptHandle = now.Add(q.visibility), rand.Text()
			m.receives++
			found = append(found, *m)
		}
	}
	return found
}

// delete succeeds with an old handle and does nothing, as SQS may.
func (q *Queue) delete(handle string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.messages = slices.DeleteFunc(q.messages, func(m *message) bool { return m.receives > 0 && m.ReceiptHandle == handle })
}
