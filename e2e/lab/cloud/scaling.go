package cloud

import (
	"crypto/rand"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// Scaling is the part of EC2 Auto Scaling that completes lifecycle actions, and lists one group.
type Scaling struct {
	Endpoint string

	mu       sync.Mutex
	actions  []Action
	results  map[Action]string
	unknown  int
	listing  Listing   // that is being given
	listings []Listing // that are to come
}

// Action is a lifecycle hook's hold on one instance.
type Action struct{ Group, Instance, Hook, Token string }

func newScaling(t T) *Scaling {
	s := &Scaling{results: map[Action]string{}}
	s.Endpoint = serve(t, http.HandlerFunc(s.answer))
	return s
}

// Hold starts an action that waits to be completed.
func (s *Scaling) Hold(i *Instance, hook string) Action {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := Action{i.Group, i.ID, hook, rand.Text()}
	s.actions = append(s.actions, a)
	return a
}

// Result is what a was completed with, or "" while it waits.
func (s *Scaling) Result(a Action) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.results[a]
}

// Unknown counts the calls that named no waiting action.
func (s *Scaling) Unknown() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unknown
}

func (s *Scaling) answer(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<16)
	answer := map[string]http.HandlerFunc{
		"CompleteLifecycleAction": s.complete, "DescribeAutoScalingGroups": s.describeGroups, "DescribeWarmPool": s.describeWarmPool,
	}[r.FormValue("Action")]
	if answer == nil || !strings.Contains(r.Header.Get("Authorization"), "/"+Region+"/autoscaling/aws4_request") {
		queryError(w, http.StatusForbidden, "AccessDenied", "not authorized")
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	answer(w, r)
}

func (s *Scaling) complete(w http.ResponseWriter, r *http.Request) {
	named := Action{
		r.FormValue("AutoScalingGroupName"),
		r.FormValue("InstanceId"),
		r.FormValue("LifecycleHookName"),
		r.FormValue("LifecycleActionToken"),
	}
	i := slices.IndexFunc(s.actions, func(a Action) bool {
		return a == named || named == Action{a.Group, a.Instance, a.Hook, ""} || named == Action{a.Group, "", a.Hook, a.Token}
	})
	if i < 0 {
		s.unknown++
		queryError(w, http.StatusBadRequest, "ValidationError", "No active Lifecycle Action found with instance ID "+named.Instance)
		return
	}
	s.results[s.actions[i]] = r.FormValue("LifecycleActionResult")
	s.actions = slices.Delete(s.actions, i, i+1)
	_, _ = io.WriteString(w, "<CompleteLifecycleActionResponse><CompleteLifecycleActionResult/></CompleteLifecycleActionResponse>")
}
