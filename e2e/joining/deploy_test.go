package joining

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

type policy struct {
	Statement []struct {
		Effect, Resource string
		Action           []string
		Condition        struct{ ArnEquals map[string]string }
	}
}

func TestShippedFiles(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join("..", "..", "deploy", "aws", name))
		s.Check(err)
		return string(text)
	}

	// The doubles refuse every other action, and so does moto in e2e/clouds. That shows that these are enough.
	var actions []string
	for _, statement := range lab.Decode[policy](s.Lab, read("ca-policy.json")).Statement {
		actions = append(actions, statement.Action...)
	}
	always := []string{
		"sqs:ReceiveMessage", "sqs:DeleteMessage", "autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeWarmPool", "ec2:DescribeInstances",
	}
	want := slices.Concat(always, []string{"autoscaling:CompleteLifecycleAction", "sns:ConfirmSubscription"})
	slices.Sort(actions)
	slices.Sort(want)
	if !slices.Equal(actions, want) {
		t.Errorf("the CA may %v, want %v", actions, want)
	}
	for _, action := range always { // the stack has no hook, and no other account's topic
		if !strings.Contains(read("gateways.cfn.yaml"), action) {
			t.Errorf("the stack does not let the CA %s", action)
		}
	}
	senders := lab.Decode[policy](s.Lab, read("queue-policy.json")).Statement
	for _, statement := range senders {
		if source := statement.Condition.ArnEquals["aws:SourceArn"]; !strings.Contains(source, ours) || strings.Contains(source, "*") {
			t.Errorf("the sender is not pinned in %+v", statement)
		}
	}
	if len(senders) == 0 {
		t.Error("the queue's policy lets nobody send")
	}

	// The example's rules are run with the doubles in place of its queue.
	example := read("admission.yaml")
	file, err := rules.Parse("admission.yaml", []byte(example))
	s.Check(err)
	if !slices.Equal(file.AWS.Queues[0].Hooks, []string{launchHook, terminateHook}) {
		t.Errorf("its queue is %+v", file.AWS.Queues[0])
	}
	_, listed, _ := strings.Cut(example, "\n  rules:")
	s.start(strings.Replace(s.awsRules(), " []\n", listed, 1))

	var userData struct{ Runcmd []string }
	s.Check(yaml.Unmarshal([]byte(read("cloud-init.yaml")), &userData))
	at := slices.IndexFunc(userData.Runcmd, func(line string) bool { return strings.Contains(line, "saltgate-shim join") })
	if at < 0 || !strings.HasPrefix(read("cloud-init.yaml"), "#cloud-config\n") {
		t.Fatalf("that is no cloud-config that joins: %q", userData.Runcmd)
	}
	i := s.web()
	s.tell(launch(i).SNS())
	flags := strings.Fields(strings.NewReplacer("https://salt.example.com", s.URL, "FINGERPRINT", s.root).Replace(userData.Runcmd[at]))[2:]
	r := s.host(idOf(i)).TryJoin(append(flags, "--metadata-url", i.MetadataURL)...)
	if !strings.Contains(r.Out, fmt.Sprintf("Joined as %q", idOf(i))) {
		t.Errorf("%+v", r)
	}
}
