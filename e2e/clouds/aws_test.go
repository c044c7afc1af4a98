package clouds

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/cloud"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

const (
	group    = "web"
	queueARN = "arn:aws:sqs:" + cloud.Region + ":" + account + ":saltgate"
	topicARN = "arn:aws:sns:" + cloud.Region + ":" + account + ":"
)

// site is an installation whose CA knows only moto, with the shipped policy.
type site struct {
	*moto
	documents *cloud.AWS // moto signs no identity documents
	queue     string
}

func newSite(t *testing.T, compareEvery string) *site {
	labtest.NeedLong(t)
	labtest.Need(t, "moto_server")
	l := labtest.NewWithStandIns(t)
	s := &site{moto: startMoto(l), documents: cloud.NewAWS(l, account)}
	s.queue = texts(s.call("sqs", "CreateQueue", form{"QueueName": "saltgate"}), "QueueUrl")[0]
	image := texts(s.call("ec2", "DescribeImages", nil), "imageId")[0]
	s.call("autoscaling", "CreateLaunchConfiguration", form{"LaunchConfigurationName": group, "ImageId": image, "InstanceType": "t3.micro"})
	s.call("autoscaling", "CreateAutoScalingGroup", form{
		"AutoScalingGroupName": group, "LaunchConfigurationName": group, "MinSize": "0", "MaxSize": "9",
		"AvailabilityZones.member.1": cloud.Region + "a",
	})
	s.call("autoscaling", "PutWarmPool", form{"AutoScalingGroupName": group})

	// moto matches no queue's ARN, and has a permission for batches where AWS has none.
	policy := regexp.MustCompile(`"arn:[^"]*"`).ReplaceAllString(shipped(l, "aws/ca-policy.json"), `"*"`)
	ca := s.newUser("ca", strings.Replace(policy, "sqs:DeleteMessage", "sqs:DeleteMessageBatch", 1))
	s.enforce()
	l.Admin("ca", "init", "--url", l.URL)
	l.Write(l.Path("aws.pem"), s.documents.Certificate)
	l.Write(l.Path("admission.yaml"), fmt.Sprintf(`aws:
  certificates: aws.pem
  sts-endpoint: %[1]s
  queues:
    - {url: %[2]q, region: %[3]s, compare-every: %[4]s,
       endpoint: %[1]q, autoscaling-endpoint: %[1]q, ec2-endpoint: %[1]q, sns-endpoint: %[1]q}
  rules: [{account: %[5]q, group: %[6]s}]
`, s.url, s.queue, cloud.Region, compareEvery, account, group))
	l.Centre = l.Daemon("ca", "env", "AWS_ACCESS_KEY_ID="+ca.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+ca.SecretAccessKey, l.Saltgate, "ca", "serve",
		"--dir", l.CADir, "--ca-listen", l.CAAddr, "--nats-listen", l.NATSAddr, "--admission", l.Path("admission.yaml")).Start()
	l.Centre.Says("ca is serving")
	l.Populate(1)
	return s
}

// launch grows the group by one. moto sends no notice of that.
func (s *site) launch() *cloud.Instance {
	list := func() []string { return texts(s.call("autoscaling", "DescribeAutoScalingGroups", nil), "InstanceId") }
	before := list()
	s.call("autoscaling", "SetDesiredCapacity", form{"AutoScalingGroupName": group, "DesiredCapacity": fmt.Sprint(len(before) + 1)})
	added := slices.DeleteFunc(list(), func(id string) bool { return slices.Contains(before, id) })
	return s.documents.Boot(cloud.Instance{Account: account, Group: group, ID: added[0]})
}

// shrink takes i out of service by one of Auto Scaling's actions.
func (s *site) shrink(action string, i *cloud.Instance) {
	parameters := form{"AutoScalingGroupName": group, "InstanceIds.member.1": i.ID, "ShouldDecrementDesiredCapacity": "true"}
	if action == "TerminateInstanceInAutoScalingGroup" {
		parameters = form{"InstanceId": i.ID, "ShouldDecrementDesiredCapacity": "true"}
	}
	s.call("autoscaling", action, parameters)
}

func idOf(i *cloud.Instance) string { return group + "-" + i.ID }

// tryJoin joins a new host by the document of i.
func (s *site) tryJoin(i *cloud.Instance, wait string) (*lab.Minion, lab.Result) {
	m := s.NewMinion(labtest.Fleet, idOf(i), "")
	return m, m.TryJoin(noToken(s.Lab, "--aws", "--metadata-url", i.MetadataURL, "--wait", wait)...)
}

func (s *site) join(i *cloud.Instance) *lab.Minion {
	s.Helper()
	m, r := s.tryJoin(i, "1m")
	if r.Status != 0 {
		s.Fatalf("%s has not joined: %+v", m.ID, r)
	}
	return m
}

// topic makes one that feeds the queue, and returns what publishes to it.
func (s *site) topic(name string, raw bool) func(cloud.Notice) {
	s.call("sns", "CreateTopic", form{"Name": name})
	s.call("sns", "Subscribe", form{
		"TopicArn": topicARN + name, "Protocol": "sqs", "Endpoint": queueARN,
		"Attributes.entry.1.key": "RawMessageDelivery", "Attributes.entry.1.value": fmt.Sprint(raw),
	})
	return func(n cloud.Notice) { s.call("sns", "Publish", form{"TopicArn": topicARN + name, "Message": n.Raw()}) }
}

// rule is topic for EventBridge.
func (s *site) rule() func(cloud.Notice) {
	s.callEventBridge("PutRule", `{"Name": "saltgate", "EventPattern": "{\"source\": [\"aws.autoscaling\"]}"}`)
	// Unless it is asked for the whole event, moto leaves out the account, which AWS always sends.
	s.callEventBridge("PutTargets", `{"Rule": "saltgate", "Targets": [{"Id": "queue", "Arn": "`+queueARN+`",
		"InputTransformer": {"InputTemplate": "<aws.events.event.json>"}}]}`)
	return func(n cloud.Notice) {
		event := lab.Decode[map[string]json.RawMessage](s.Lab, n.EventBridge())
		s.callEventBridge("PutEvents", fmt.Sprintf(`{"Entries": [{"Source": "aws.autoscaling", "DetailType": %s, "Detail": %q}]}`,
			event["detail-type"], event["detail"]))
	}
}

// tell waits until the CA has deleted this message and all before it.
func (s *site) tell(body string) {
	s.Helper()
	s.call("sqs", "SendMessage", form{"QueueUrl": s.queue, "MessageBody": body})
	s.Until("the queue is empty", func() error {
		counts := texts(s.call("sqs", "GetQueueAttributes", form{
			"QueueUrl": s.queue, "AttributeName.1": "ApproximateNumberOfMessages", "AttributeName.2": "ApproximateNumberOfMessagesNotVisible",
		}), "Value")
		return lab.Unless(slices.Equal(counts, []string{"0", "0"}), "it has %v", counts)
	})
}

// replaceRoot does what EC2's task of that name does, which moto lacks.
func (s *site) replaceRoot(i *cloud.Instance) {
	described := s.call("ec2", "DescribeInstances", form{"InstanceId.1": i.ID})
	device := texts(described, "rootDeviceName")[0]
	s.call("ec2", "DetachVolume", form{"InstanceId": i.ID, "Device": device, "VolumeId": texts(described, "volumeId")[0]})
	s.attachVolume(i, device)
}

func (s *site) attachVolume(i *cloud.Instance, device string) {
	next := time.Now().Truncate(time.Second).Add(time.Second)
	s.Until("a new second, as EC2 tells no finer time", func() error { return lab.Unless(time.Now().After(next), "it has not begun") })
	volume := s.call("ec2", "CreateVolume", form{"AvailabilityZone": cloud.Region + "a", "Size": "8"})
	s.call("ec2", "AttachVolume", form{"InstanceId": i.ID, "Device": device, "VolumeId": texts(volume, "volumeId")[0]})
}

func (s *site) wantNotLogged(text string) {
	s.Helper()
	if strings.Contains(s.Centre.Log(), text) {
		s.Errorf("the CA has logged %q:\n%s", text, s.Centre.Log())
	}
}

func TestNoticesThroughMoto(t *testing.T) {
	s := newSite(t, "1h") // so that only notices count
	for name, publish := range map[string]func(cloud.Notice){
		"SNS": s.topic("wrapped", false), "raw SNS": s.topic("raw", true), "EventBridge": s.rule(),
	} {
		labtest.Step(t, s.Lab, name, func() {
			for _, end := range []cloud.Change{cloud.Terminate, cloud.Detach} {
				i := s.launch()
				publish(cloud.Notice{Change: cloud.Launch, Of: i})
				s.join(i)
				publish(cloud.Notice{Change: end, Of: i})
				awaitState(s.Lab, idOf(i), record.Revoked)
			}
		})
	}

	// moto asks for no confirmation itself, and takes any token for a topic that it has.
	labtest.Step(t, s.Lab, "subscriptions", func() {
		s.tell(cloud.Confirmation(topicARN + "raw"))
		s.wantNotLogged("SNS subscription not confirmed")
		s.wantNotLogged("queue message dropped")
		s.tell(cloud.Confirmation(topicARN + "deleted"))
		s.Centre.Says("SNS answered 404")
		s.tell(cloud.Confirmation("arn:aws:sns:" + cloud.Region + ":777788889999:theirs"))
		s.Centre.Says(`777788889999:theirs\" is of none of the queue's accounts`)
	})

	labtest.Step(t, s.Lab, "a replaced root volume", func() {
		i := s.launch()
		s.tell(cloud.Notice{Change: cloud.Launch, Of: i}.Raw())
		wantSecondKeyRefused := func() {
			_, r := s.tryJoin(i, "0s")
			labtest.Refused(s, r, "has enrolled already")
		}
		old := s.join(i).Start()
		s.Masters[0].AwaitPing(old)
		s.attachVolume(i, "/dev/sdf")
		wantSecondKeyRefused()

		old.Shim.Kill()
		old.Daemon.Kill()
		s.replaceRoot(i)
		s.Masters[0].AwaitPing(s.join(i).Start())
		labtest.Refused(s, s.Try(s.Shim, "rekey", "--dir", old.ShimDir), "another key")
		wantSecondKeyRefused()
		s.wantNotLogged("cannot ask EC2")

		s.Admin("ca", "revoke", idOf(i))
		s.replaceRoot(i)
		_, r := s.tryJoin(i, "0s")
		labtest.Refused(s, r, "was revoked")
	})
}

func TestEveryNoticeIsLost(t *testing.T) {
	s := newSite(t, "1s")
	serving, standby, terminated, detached := s.launch(), s.launch(), s.launch(), s.launch()
	for _, i := range []*cloud.Instance{serving, standby, terminated, detached} {
		s.join(i)
	}
	_, r := s.tryJoin(s.documents.Boot(cloud.Instance{Account: account, Group: group}), "0s")
	labtest.Refused(t, r, "no notice of the launch")

	s.shrink("EnterStandby", standby)
	s.shrink("TerminateInstanceInAutoScalingGroup", terminated)
	s.shrink("DetachInstances", detached)
	awaitState(s.Lab, idOf(terminated), record.Revoked)
	awaitState(s.Lab, idOf(detached), record.Revoked)
	awaitState(s.Lab, idOf(standby), record.Active)
	awaitState(s.Lab, idOf(serving), record.Active)
	_, r = s.tryJoin(detached, "0s")
	labtest.Refused(t, r, "has left its group")
	s.wantNotLogged("cannot compare")
}
