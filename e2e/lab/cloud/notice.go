package cloud

import (
	"crypto/rand"
	"encoding/json"
	"time"
)

// Change is what a notice tells of, in the words of each shape.
type Change struct{ event, detailType, description string }

// The changes. Only the first two have lifecycle hooks.
var (
	Launch          = Change{"LAUNCH", "Launch Successful", "Launching a new EC2 instance"}
	Terminate       = Change{"TERMINATE", "Terminate Successful", "Terminating EC2 instance"}
	Detach          = Change{"TERMINATE", "Detach Successful", "Detaching EC2 instance"}
	Standby         = Change{"TERMINATE", "Terminate Successful", "Moving EC2 instance to Standby"}
	FailedLaunch    = Change{"LAUNCH_ERROR", "Launch Unsuccessful", Launch.description}
	FailedTerminate = Change{"TERMINATE_ERROR", "Terminate Unsuccessful", Terminate.description}
)

// Notice is one thing that Auto Scaling says about an instance.
type Notice struct {
	Change
	Of                  *Instance
	Action              Action // set for a lifecycle hook
	Origin, Destination string // set in a group with a warm pool
}

type fields struct {
	Service, Time, Event                    string            `json:",omitempty"`
	Account                                 string            `json:"AccountId,omitempty"`
	Group                                   string            `json:"AutoScalingGroupName"`
	Instance                                string            `json:"EC2InstanceId,omitempty"`
	Origin, Destination                     string            `json:",omitempty"`
	Description, StatusCode                 string            `json:",omitempty"`
	Progress                                int               `json:",omitempty"`
	Details                                 map[string]string `json:",omitempty"`
	LifecycleHookName, LifecycleActionToken string            `json:",omitempty"`
	LifecycleTransition                     string            `json:",omitempty"`
}

func encode[V fields | bridgeEvent | map[string]string](v V) string {
	text, _ := json.Marshal(v) // these types cannot fail
	return string(text)
}

func now() string { return time.Now().UTC().Format("2006-01-02T15:04:05.000Z") }

// detail is what the shapes have in common.
func (n Notice) detail() fields {
	f := fields{Group: n.Of.Group, Instance: n.Of.ID, Origin: n.Origin, Destination: n.Destination}
	if n.Action.Hook == "" {
		f.Description, f.StatusCode = n.description+": "+n.Of.ID, "InProgress"
		f.Details = map[string]string{"Subnet ID": "subnet-0123", "Availability Zone": Region + "a"}
		return f
	}
	f.LifecycleHookName, f.LifecycleActionToken = n.Action.Hook, n.Action.Token
	f.LifecycleTransition = "autoscaling:EC2_INSTANCE_TERMINATING"
	if n.Change == Launch {
		f.LifecycleTransition = "autoscaling:EC2_INSTANCE_LAUNCHING"
	}
	return f
}

// Raw is the notice as raw delivery, or a hook that names the queue, sends it.
func (n Notice) Raw() string {
	f := n.detail()
	f.Service, f.Time, f.Account = "AWS Auto Scaling", now(), n.Of.Account
	if n.Action.Hook == "" {
		f.Event, f.Progress = "autoscaling:EC2_INSTANCE_"+n.event, 50
	}
	return encode(f)
}

// SNS is the notice in SNS's envelope.
func (n Notice) SNS() string { return Wrap(n.Raw()) }

type bridgeEvent struct {
	Version    string   `json:"version"`
	ID         string   `json:"id"`
	DetailType string   `json:"detail-type"`
	Source     string   `json:"source"`
	Account    string   `json:"account"`
	Time       string   `json:"time"`
	Region     string   `json:"region"`
	Resources  []string `json:"resources"`
	Detail     fields   `json:"detail"`
}

// EventBridge is the notice as an event.
func (n Notice) EventBridge() string {
	kind := "EC2 Instance " + n.detailType
	if n.Action.Hook != "" {
		kind = "EC2 Instance-terminate Lifecycle Action"
		if n.Change == Launch {
			kind = "EC2 Instance-launch Lifecycle Action"
		}
	}
	arn := "arn:aws:ec2:" + Region + ":" + n.Of.Account + ":instance/" + n.Of.ID
	return encode(bridgeEvent{"0", rand.Text(), kind, "aws.autoscaling", n.Of.Account, now(), Region, []string{arn}, n.detail()})
}

// TestNotice is what a group sends when its notifications are set up.
func TestNotice(account, group string) string {
	return encode(fields{Service: "AWS Auto Scaling", Time: now(), Event: "autoscaling:TEST_NOTIFICATION", Account: account, Group: group})
}

// Confirmation is what SNS sends to a queue that another account has subscribed to topic.
func Confirmation(topic string) string {
	return encode(map[string]string{
		"Type": "SubscriptionConfirmation", "MessageId": rand.Text(), "TopicArn": topic, "Token": rand.Text(), "Timestamp": now(),
		"Message": "You have chosen to subscribe to the topic " + topic, "SubscribeURL": "https://sns.invalid/confirm",
	})
}

// Wrap puts a message in SNS's envelope, with a signature that means nothing.
func Wrap(message string) string {
	return encode(map[string]string{
		"Type": "Notification", "MessageId": rand.Text(), "TopicArn": "arn:aws:sns:" + Region + ":111122223333:saltgate",
		"Message": message, "Timestamp": now(), "SignatureVersion": "1", "Signature": rand.Text(),
		"SigningCertURL": "https://sns.invalid/cert.pem", "UnsubscribeURL": "https://sns.invalid/unsubscribe",
	})
}
