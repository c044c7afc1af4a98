package asg

import (
	"encoding/json"
	"testing"
)

const who = `"AutoScalingGroupName":"web","EC2InstanceId":"i-0a"`

func raw(fields string) string { return `{"AccountId":"111122223333",` + who + `,` + fields + `}` }

func bridged(kind, fields string) string {
	return `{"source":"aws.autoscaling","account":"111122223333","detail-type":"` + kind + `","detail":{` + who + `,` + fields + `}}`
}

func wrapped(message string) string {
	text, _ := json.Marshal(map[string]string{"Type": "Notification", "Message": message})
	return string(text)
}

func notices() map[string]Notice {
	is := func(c Change, warm bool, hook, token string) Notice {
		return Notice{c, "111122223333", "web", "i-0a", warm, hook, token}
	}
	const action = `"LifecycleHookName":"h","LifecycleActionToken":"t"`
	return map[string]Notice{
		raw(`"Event":"autoscaling:EC2_INSTANCE_LAUNCH","StatusCode":"InProgress","Progress":50,"Details":{}`):    is(Launched, false, "", ""),
		raw(`"Event":"autoscaling:EC2_INSTANCE_LAUNCH","Origin":"WarmPool","Destination":"AutoScalingGroup"`):    is(Launched, true, "", ""),
		raw(`"Event":"autoscaling:EC2_INSTANCE_LAUNCH_ERROR","Destination":"WarmPool"`):                          is(Ended, true, "", ""),
		raw(`"Event":"autoscaling:EC2_INSTANCE_TERMINATE","Origin":"WarmPool","Destination":"EC2"`):              is(Ended, true, "", ""),
		raw(`"Event":"autoscaling:EC2_INSTANCE_TERMINATE","Description":"Moving EC2 instance to Standby: i-0a"`): is(Parked, false, "", ""),
		raw(`"LifecycleTransition":"autoscaling:EC2_INSTANCE_TERMINATING","Destination":"WarmPool",` + action):   is(Parked, true, "h", "t"),
		raw(`"LifecycleTransition":"autoscaling:EC2_INSTANCE_LAUNCHING",` + action):                              is(Launched, false, "h", "t"),
		bridged("EC2 Instance Launch Successful", `"Cause":""`):                                                  is(Launched, false, "", ""),
		bridged("EC2 Instance-terminate Lifecycle Action", action):                                               is(Ended, false, "h", "t"),
		bridged("EC2 Instance Detach Successful", `"Cause":""`):                                                  is(Ended, false, "", ""),
		bridged("EC2 Instance Detach Unsuccessful", `"Cause":""`):                                                {},
		bridged("EC2 Instance Terminate Unsuccessful", `"Cause":""`):                                             {},
		`{"Event":"autoscaling:TEST_NOTIFICATION"}`:                                                              {},
		`{"Event":"autoscaling:EC2_INSTANCE_LAUNCH_ERROR","EC2InstanceId":""}`:                                   {},
	}
}

func TestEachShapeBareAndWrapped(t *testing.T) {
	for text, want := range notices() {
		for _, text := range []string{text, wrapped(text)} {
			if got, err := Parse(text); err != nil || got != want {
				t.Errorf("%s gave %+v, %v; want %+v", text, got, err, want)
			}
		}
	}
}

func TestWhatIsNoNotice(t *testing.T) {
	for _, text := range []string{
		"", "[]", "{}", wrapped("hello"), raw(`"Event":"autoscaling:NEW"`), bridged("EC2 Instance Launch Successful", `"EC2InstanceId":"i-0a.>"`),
		`{"Event":"autoscaling:EC2_INSTANCE_TERMINATE",` + who + `}`,
	} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%s gave %+v", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range notices() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n, err := Parse(text); err == nil && n.Change != Nothing && (len(n.Account) != 12 || n.Instance == "" || n.Group == "") {
			t.Errorf("%q gave %+v", text, n)
		}
	})
}
