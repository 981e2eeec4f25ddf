package doctor

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// allowRules spells the opening of a port. from is invalid to mean every member.
func allowRules(from netip.Addr, to netip.AddrPort, protocols ...string) []string {
	family, source := "ip", "MEMBERS_CIDR"
	if to.Addr().Is6() {
		family = "ip6"
	}
	if from.IsValid() {
		source = from.WithZone("").String()
	}
	var nft, aws []string
	for _, p := range protocols {
		nft = append(nft, fmt.Sprintf("on %s: nft insert rule inet filter input %s saddr %s %s dport %d accept", to.Addr(), family, source, p, to.Port()))
		aws = append(aws, fmt.Sprintf("on AWS: aws ec2 authorize-security-group-ingress --group-id GROUP --source-group GROUP --protocol %s --port %d", p, to.Port()))
	}
	return append(nft, aws...)
}

var iamAction = regexp.MustCompile(`\b(?:ec2|ecs):(?:Describe|List)[A-Za-z]+`)

// iamStatement spells the grant of the AWS actions that a hint names. For other providers it is empty.
func iamStatement(hint string) []string {
	actions := iamAction.FindAllString(hint, -1)
	if len(actions) == 0 {
		return nil
	}
	slices.Sort(actions)
	return []string{`IAM statement: {"Effect": "Allow", "Action": ["` + strings.Join(slices.Compact(actions), `", "`) + `"], "Resource": "*"}`}
}
