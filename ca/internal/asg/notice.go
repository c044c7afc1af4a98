// Package asg reads what EC2 Auto Scaling says about its instances from an SQS
// queue, and completes its lifecycle hooks.
package asg

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/saltgate/saltgate/ca/awsid"
)

// Change is what has become of an instance.
type Change int

// The changes.
const (
	Nothing  Change = iota // a test, or an attempt that failed and changed nothing
	Launched               // into the group or its warm pool
	Parked                 // in the warm pool or on standby; it may come back
	Ended                  // terminated, detached, or given up on at launch
)

// Notice is one message, whatever its shape.
type Notice struct {
	Change                   Change
	Account, Group, Instance string
	Warm                     bool   // it goes to, or comes from, a warm pool
	Hook, Token              string // of a lifecycle action that waits
}

// body has the fields of every shape.
type body struct {
	Type, Message string // SNS

	Source     string          `json:"source"` // EventBridge
	DetailType string          `json:"detail-type"`
	Owner      string          `json:"account"`
	Detail     json.RawMessage `json:"detail"`

	Account                                                      string `json:"AccountId"`
	Group                                                        string `json:"AutoScalingGroupName"`
	Instance                                                     string `json:"EC2InstanceId"`
	Event, Description, Origin, Destination                      string
	LifecycleTransition, LifecycleHookName, LifecycleActionToken string
}

// changes is keyed by Event, LifecycleTransition or detail-type.
var changes = map[string]Change{
	"autoscaling:TEST_NOTIFICATION": Nothing,

	"autoscaling:EC2_INSTANCE_LAUNCH":      Launched,
	"autoscaling:EC2_INSTANCE_LAUNCHING":   Launched,
	"EC2 Instance Launch Successful":       Launched,
	"EC2 Instance-launch Lifecycle Action": Launched,

	"autoscaling:EC2_INSTANCE_LAUNCH_ERROR": Ended,
	"EC2 Instance Launch Unsuccessful":      Ended,

	"autoscaling:EC2_INSTANCE_TERMINATE":      Ended,
	"autoscaling:EC2_INSTANCE_TERMINATING":    Ended,
	"EC2 Instance Terminate Successful":       Ended,
	"EC2 Instance-terminate Lifecycle Action": Ended,
	"EC2 Instance Detach Successful":          Ended, // SNS words it as a termination

	"autoscaling:EC2_INSTANCE_TERMINATE_ERROR": Nothing,
	"EC2 Instance Terminate Unsuccessful":      Nothing,
	"EC2 Instance Detach Unsuccessful":         Nothing,
}

func unwrap(text string) (b body, err error) {
	if err := json.Unmarshal([]byte(text), &b); err != nil {
		return b, err
	}
	if b.Type == "Notification" {
		inner := b.Message
		b = body{}
		if err := json.Unmarshal([]byte(inner), &b); err != nil {
			return b, err
		}
	}
	if b.Source == "aws.autoscaling" {
		var detail body
		err = json.Unmarshal(b.Detail, &detail)
		detail.Account, detail.Event = b.Owner, b.DetailType
		return detail, err
	}
	return b, nil
}

// Parse reads the body of an SQS message.
func Parse(text string) (Notice, error) {
	b, err := unwrap(text)
	if err != nil {
		return Notice{}, fmt.Errorf("it is not a notice in JSON: %.100s", err.Error())
	}
	kind := cmp.Or(b.Event, b.LifecycleTransition)
	change, known := changes[kind]
	failedLaunch := strings.HasSuffix(kind, "LAUNCH_ERROR") || strings.HasSuffix(kind, "Launch Unsuccessful")
	switch {
	case !known:
		return Notice{}, fmt.Errorf("%.80q is no launch or termination", kind)
	case change == Nothing, failedLaunch && b.Instance == "":
		return Notice{}, nil
	case !awsid.AccountForm.MatchString(b.Account) || !awsid.InstanceForm.MatchString(b.Instance) || b.Group == "" ||
		max(len(b.Group), len(b.LifecycleHookName), len(b.LifecycleActionToken)) > 255:
		return Notice{}, errors.New("it lacks a well-formed account, group or instance")
	// AWS words both as terminations, and only these fields tell.
	case change == Ended && (!failedLaunch && b.Destination == "WarmPool" || strings.Contains(b.Description, " Standby")):
		change = Parked
	}
	return Notice{
		change,
		b.Account,
		b.Group,
		b.Instance,
		b.Origin == "WarmPool" || b.Destination == "WarmPool",
		b.LifecycleHookName,
		b.LifecycleActionToken,
	}, nil
}
