package deploy

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	ecsStack = "deploy/aws/ecs.yaml"
	ec2Stack = "deploy/aws/ec2.yaml"

	account   = "111122223333"
	secretARN = "arn:aws:secretsmanager:eu-west-1:" + account + ":secret:muster-a1B2c3"
)

// stack is a CloudFormation template, deployed as "prod" with its defaults and the given parameters.
type stack struct {
	*node
	given map[string]string
}

func parseStack(t *testing.T, text string) stack {
	return stack{parseYAML(t, text)[0], map[string]string{
		"AWS::StackName": "prod", "AWS::Region": "eu-west-1", "AWS::Partition": "aws", "AWS::AccountId": account,
	}}
}

// with takes parameters' names and values.
func (s stack) with(parameters ...string) stack {
	s.given = maps.Clone(s.given)
	for pair := range slices.Chunk(parameters, 2) {
		s.given[pair[0]] = pair[1]
	}
	return s
}

// refusal is why CloudFormation would not take the parameters, or "".
func (s stack) refusal() string {
	for name, value := range s.given {
		parameter := s.at("Parameters/" + name)
		if pattern := parameter.at("AllowedPattern"); pattern.exists() && !regexp.MustCompile("^(?:"+pattern.Value+")$").MatchString(value) {
			return name + " " + parameter.at("ConstraintDescription").Value
		}
	}
	for _, rule := range s.at("Rules").fields() {
		for _, assertion := range rule.at("Assertions").items() {
			if when := rule.at("RuleCondition"); (!when.exists() || s.holds(when)) && !s.holds(assertion.at("Assert")) {
				return assertion.at("AssertDescription").Value
			}
		}
	}
	return ""
}

// all returns the properties of the resources of a type, by name.
func (s stack) all(kind string) map[string]*node {
	found := map[string]*node{}
	for name, resource := range s.at("Resources").fields() {
		if resource.at("Type").Value == "AWS::"+kind {
			found[name] = resource.at("Properties")
		}
	}
	return found
}

// ref gives a resource a made-up name, as CloudFormation does, so that a guess at it is wrong.
func (s stack) ref(name string) string {
	resource, arn := strings.CutSuffix(name, ".Arn")
	value, given := s.given[name]
	switch kind := s.at("Resources/" + resource + "/Type").Value; {
	case given:
		return value
	case s.at("Parameters/" + name + "/Default").exists():
		return s.at("Parameters/" + name + "/Default").Value
	case arn && kind == "AWS::IAM::Role":
		return "arn:aws:iam::" + account + ":role/" + s.ref(resource)
	case arn && kind == "AWS::S3::Bucket":
		return "arn:aws:s3:::" + s.ref(resource)
	}
	return "prod-" + strings.ToLower(name) + "-x7kq"
}

func (s stack) holds(condition *node) bool {
	switch args := condition.items(); condition.Tag {
	case "!Equals":
		return s.eval(args[0]) == s.eval(args[1])
	case "!Not":
		return !s.holds(args[0])
	case "!Or":
		return slices.ContainsFunc(args, s.holds)
	}
	panic("no rule for the condition " + condition.Tag)
}

// chosen is the branch that an If takes. NoValue is absent.
func (s stack) chosen(n *node) *node {
	switch args := n.items(); {
	case n.Tag == "!If" && s.holds(s.at("Conditions/"+args[0].Value)):
		return s.chosen(args[1])
	case n.Tag == "!If":
		return s.chosen(args[2])
	case n.Tag == "!Ref" && n.Value == "AWS::NoValue":
		return &node{}
	}
	return n
}

func (s stack) list(n *node) (items []*node) {
	for _, item := range s.chosen(n).items() {
		if item = s.chosen(item); item.exists() {
			items = append(items, item)
		}
	}
	return items
}

func (s stack) eval(n *node) string {
	n = s.chosen(n)
	switch args := n.items(); n.Tag {
	case "!Ref", "!GetAtt":
		return s.ref(n.Value)
	case "!FindInMap":
		return s.at("Mappings/" + s.eval(args[0]) + "/" + s.eval(args[1]) + "/" + s.eval(args[2])).Value
	case "!Join":
		split := args[1].items()
		return strings.ReplaceAll(s.eval(split[1]), split[0].Value, args[0].Value)
	case "!Sub":
		return regexp.MustCompile(`\$\{[^}]+\}`).ReplaceAllStringFunc(args[0].Value, func(v string) string {
			name := v[2 : len(v)-1]
			if literal, ok := strings.CutPrefix(name, "!"); ok {
				return "${" + literal + "}"
			} else if variable := args[len(args)-1].at(name); variable.exists() {
				return s.eval(variable)
			}
			return s.ref(name)
		})
	}
	return n.Value
}

// owner is the resource whose attribute a GetAtt names.
func owner(attribute *node) string {
	resource, _, _ := strings.Cut(attribute.Value, ".")
	return resource
}

func (s stack) properties(resource string) *node {
	return s.at("Resources/" + resource + "/Properties")
}

func (s stack) statements(role string) (statements []*node) {
	for _, policy := range s.properties(role).at("Policies").items() {
		statements = append(statements, s.list(policy.at("PolicyDocument/Statement"))...)
	}
	return statements
}

// granted returns the resources on which a role may take an action.
func (s stack) granted(role, action string) (resources []string) {
	for _, statement := range s.statements(role) {
		if slices.Contains(statement.at("Action").texts(), action) {
			resources = append(resources, s.eval(statement.at("Resource")))
		}
	}
	return resources
}

func (s stack) launchTemplate(group string) *node {
	return s.properties(s.properties(group).at("LaunchTemplate/LaunchTemplateId").Value)
}

func (s stack) instanceRole(template *node) string {
	return strings.Join(s.properties(owner(template.at("LaunchTemplateData/IamInstanceProfile/Arn"))).at("Roles").texts(), "")
}

func (s stack) userData(template *node) string {
	return s.eval(template.at("LaunchTemplateData/UserData/Fn::Base64"))
}

func container(task *node) *node { return task.at("ContainerDefinitions").items()[0] }

func (s stack) command(task *node) (args []string) {
	for _, arg := range container(task).at("Command").items() {
		args = append(args, s.eval(arg))
	}
	return args
}
