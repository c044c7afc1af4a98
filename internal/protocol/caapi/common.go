package caapi

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"
)

// Scoped is a request that an operator or a viewer may make. The CA sets the field that Scope returns to the caller's own
// fleet, and refuses any other. For an admin, an empty one means all.
type Scoped interface{ Scope() *string }

// InFleet is a part of most requests.
type InFleet struct {
	Fleet string `json:"fleet,omitempty"`
}

// Scope implements Scoped.
func (r *InFleet) Scope() *string { return &r.Fleet }

// The sizes of a Page.
const (
	DefaultLimit = 1000
	MaxLimit     = 100_000
)

// Paging is a part of each request for a list.
type Paging struct {
	Cursor string `json:"cursor,omitempty" jsonschema:"The last page's next. Leave it out for the first page."`
	Limit  int    `json:"limit,omitempty" jsonschema:"The most items in this page: up to 100,000, and 1,000 if it is left out."`
}

func (p *Paging) paging() *Paging { return p }

// Query asks for a list of one fleet, or of all.
type Query struct {
	InFleet
	Paging
}

// Page is a part of a list.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty" jsonschema:"The cursor of the next page. The last page has none."`
}

// Paged is a pointer to a request for a list.
type Paged[Req any] interface {
	*Req
	paging() *Paging
}

// EachPage gives the items of every page to take.
func EachPage[Req, T any, P Paged[Req]](ctx context.Context, c Client, method Method[Req, Page[T]], req Req, take func([]T) error) error {
	for {
		page, err := method.Call(ctx, c, req)
		if err != nil {
			return err
		}
		if err := take(page.Items); err != nil || page.Next == "" {
			return err
		}
		P(&req).paging().Cursor = page.Next
	}
}

// Seconds is a length of time that JSON holds as a number of seconds.
type Seconds time.Duration

// Duration converts it.
func (s Seconds) Duration() time.Duration { return time.Duration(s) }

// MarshalJSON implements json.Marshaler.
func (s Seconds) MarshalJSON() ([]byte, error) { return json.Marshal(s.Duration().Seconds()) }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Seconds) UnmarshalJSON(data []byte) error {
	var seconds float64
	if err := json.Unmarshal(data, &seconds); err != nil {
		return err
	}
	if math.Abs(seconds) >= time.Duration(math.MaxInt64).Seconds() {
		return fmt.Errorf("%g seconds are too long a time", seconds)
	}
	*s = Seconds(math.Round(seconds * float64(time.Second)))
	return nil
}
