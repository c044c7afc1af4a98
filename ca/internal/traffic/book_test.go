package traffic

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

func TestWhichTrafficIsAFlood(t *testing.T) {
	const quota = 1000
	steady := func(messages, bytes int64) func(int64) []natsd.Traffic {
		return func(second int64) []natsd.Traffic {
			return []natsd.Traffic{{Connection: "1", Fleet: "a", Age: time.Hour, IsOpen: true, Weight: bus.Weight(1e9+second*messages, second*bytes)}}
		}
	}
	many := func(n int, areNew bool) func(int64) []natsd.Traffic {
		return func(second int64) (all []natsd.Traffic) {
			for i := range n {
				t := natsd.Traffic{Connection: fmt.Sprint(i), Fleet: "a", Age: time.Hour, IsOpen: true}
				if areNew {
					t = natsd.Traffic{Connection: fmt.Sprint(second, " ", i), Fleet: "a"}
				}
				all = append(all, t)
			}
			return all
		}
	}
	for _, c := range []struct {
		name    string
		traffic func(second int64) []natsd.Traffic
		asked   int64 // messages a second
		isFlood bool
	}{
		{"within the quota", steady(quota-10, 0), 0, false},
		{"twice the quota", steady(2*quota, 0), 0, true},
		{"few, but large", steady(100, 2*quota*bus.MessageWeight), 0, true},
		{"answers to minions", steady(100*quota, 0), 100 * quota, false},
		{"more than they asked for", steady(100*quota, 0), 90 * quota, true},
		{"a hundred bridges", many(100, false), 0, false},
		{"a thousand connections", many(1000, false), 0, true},
		{"brief ones that log in late", func(second int64) []natsd.Traffic {
			return []natsd.Traffic{{Connection: fmt.Sprint(second), Fleet: "a", Age: 9 * time.Second, Weight: bus.Weight(2*quota, 0)}}
		}, 0, true},
		{"subscriptions", func(int64) []natsd.Traffic {
			return []natsd.Traffic{{Connection: "1", Fleet: "a", Age: time.Hour, IsOpen: true, Subscriptions: 20_000}}
		}, 0, true},
		{"brief connections", many(100, true), 0, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, isFlood := newBook(func(string) int { return quota }), false
			for second := range int64(60) {
				b.charge(c.traffic(second))
				b.credit(bus.GatewayAdvert{Boot: "g", Asked: bus.Counters{"a": bus.Weight(second*c.asked, 0), "b": bus.Weight(second*1e6, 0)}})
				isFlood = isFlood || len(b.overdrawn()) > 0
				time.Sleep(time.Second)
			}
			if isFlood != c.isFlood {
				t.Errorf("%s: it is a flood: %t", c.name, isFlood)
			}
		})
	}
}
