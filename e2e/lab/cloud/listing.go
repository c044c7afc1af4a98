package cloud

import (
	"fmt"
	"net/http"
)

// Listing is what Auto Scaling shows of a group at one time.
type Listing struct {
	Group         string
	Serving, Warm []*Instance
	BreaksOff     bool // after the first page
}

// List gives each of these to one caller in turn, and the last from then on.
func (s *Scaling) List(listings ...Listing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listings = listings
}

// describeGroups has the group on its second page, where a caller that stops early misses it.
func (s *Scaling) describeGroups(w http.ResponseWriter, r *http.Request) {
	const action = "DescribeAutoScalingGroups"
	switch {
	case r.FormValue("NextToken") == "":
		if len(s.listings) > 0 {
			s.listing, s.listings = s.listings[0], s.listings[1:]
		}
		queryResult(w, action, "<AutoScalingGroups/><NextToken>2</NextToken>")
	case s.listing.BreaksOff:
		queryError(w, http.StatusBadRequest, "InvalidNextToken", "the token is not valid")
	default:
		queryResult(w, action, "<AutoScalingGroups><member><AutoScalingGroupName>"+s.listing.Group+"</AutoScalingGroupName>"+
			"<WarmPoolConfiguration/>"+members(s.listing.Serving, "InService")+"</member></AutoScalingGroups>")
	}
}

func (s *Scaling) describeWarmPool(w http.ResponseWriter, _ *http.Request) {
	queryResult(w, "DescribeWarmPool", members(s.listing.Warm, "Warmed:Stopped"))
}

func members(instances []*Instance, state string) string {
	text := "<Instances>"
	for _, i := range instances {
		text += "<member><InstanceId>" + i.ID + "</InstanceId><LifecycleState>" + state + "</LifecycleState></member>"
	}
	return text + "</Instances>"
}

func queryResult(w http.ResponseWriter, action, result string) {
	fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>", action, result)
}
