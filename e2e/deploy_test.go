package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func read(l *lab.Lab, path string) string {
	l.Helper()
	text, err := os.ReadFile(path)
	l.Check(err)
	return string(text)
}

func TestPackagedSettingsAreValidWithEveryExample(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	files, _ := filepath.Glob("../packaging/config/*.yaml")
	if len(files) != 5 {
		t.Errorf("found %q", files)
	}
	for _, file := range files {
		program, path := l.Saltgate, l.Path(filepath.Base(file))
		if filepath.Base(file) == "shim.yaml" {
			program = l.Shim
		}
		text := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(read(l, file), "$1")
		l.Write(path, strings.ReplaceAll(text, "/etc/salt", l.NewMaster(labtest.Fleet).Dir))
		l.Run(program, "config", "check", path)
	}
}

func TestCloudFormation(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	text := strings.NewReplacer(
		"${Root}", strings.Repeat("0", 64),
		"${CaAddress}", "ca:4607",
		"${AWS::Region}", "eu-west-1",
		"${VpcCidr}", "10.0.0.0/16",
		"${Queue}", "https://sqs.eu-west-1.amazonaws.com/111122223333/q",
		"${AWS::AccountId}", "111122223333",
		"${Gateways}", "edge",
		"${GatewayRole}", "edge",
	).Replace(read(l, "../deploy/aws/gateways.cfn.yaml"))
	var stack struct {
		Resources map[string]struct {
			Properties map[string]yaml.Node `yaml:"Properties"`
		} `yaml:"Resources"`
		Outputs map[string]map[string]string `yaml:"Outputs"`
	}
	l.Check(yaml.Unmarshal([]byte(text), &stack))
	if stack.Resources["Gateways"].Properties["HealthCheckType"].Value != "EC2" || strings.Contains(text, "LifecycleHook") {
		t.Error("an outage of NATS would make the group replace its gateways")
	}
	if file, err := rules.Parse("the output", []byte(stack.Outputs["Admission"]["Value"])); err != nil || len(file.AWS.Rules) != 1 {
		t.Errorf("the rules are %+v, %v", file, err)
	}
	l.Write(l.Path("gateway.yaml"), regexp.MustCompile(`(?s)<<EOF\n(.*?) +EOF`).FindStringSubmatch(text)[1])
	l.Run(l.Saltgate, "config", "check", l.Path("gateway.yaml"))
}

func TestKubernetesRules(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.Admin("ca", "init", "--url", l.URL)
	text := strings.Replace(read(l, "../deploy/kubernetes/admission.yaml"), "/etc/cluster/ca.crt", l.Path("centre/ca/root.pem"), 1)
	file, err := rules.Parse("admission.yaml", []byte(text))
	if err != nil || len(file.JWT) != 2 || file.JWT[1].Role != "bridge" {
		t.Errorf("the rules are %+v, %v", file, err)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	pages, _ := filepath.Glob("../docs/*.md")
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md") {
		for _, link := range regexp.MustCompile(`\]\(([^:#)]*)#?([^:)]*)\)`).FindAllStringSubmatch(read(l, page), -1) {
			target := filepath.Join(filepath.Dir(page), link[1])
			if link[1] == "" {
				target = page
			}
			slugs := strings.NewReplacer(" ", "-", ".", "", ",", "", "'", "", "`", "").Replace(strings.ToLower(read(l, target)))
			if link[2] != "" && !strings.Contains(slugs, "#-"+link[2]+"\n") {
				t.Errorf("%s links to %s#%s, which is no heading", page, link[1], link[2])
			}
		}
	}
}
