package awsproof

import (
	"errors"
	"fmt"
	"strings"

	"example.com/muster/internal/lazyre"
)

const iamName = `[\w+=,.@-]{1,128}`

var (
	callerARN = lazyre.New(`^arn:(aws[a-z-]*):(?:sts::([0-9]{12}):assumed-role/(` + iamName + `)/(` + iamName + `)|iam::([0-9]{12}):user/(?:[!-~]*/)?(` + iamName + `))$`)
	uniqueID  = lazyre.New(`^\w{1,128}$`)
)

// Caller is a role's session or, if Session is empty, a user.
type Caller struct {
	Partition, Account, Name, Session string
	// ID differs for a role that was deleted and made again.
	ID string
}

// ParseCaller reads the three fields of STS's answer, which must agree.
func ParseCaller(arn, userID, account string) (Caller, error) {
	m := callerARN().FindStringSubmatch(arn)
	if m == nil {
		return Caller{}, fmt.Errorf("%.200q is neither an IAM role's session nor an IAM user", arn)
	}
	id, session, _ := strings.Cut(userID, ":")
	c := Caller{Partition: m[1], Account: m[2] + m[5], Name: m[3] + m[6], Session: m[4], ID: id}
	if c.Account != account || c.Session != session || !uniqueID().MatchString(id) {
		return Caller{}, errors.New("the ARN, the account and the user ID in the answer of STS disagree")
	}
	return c, nil
}

// AccountARN is how the ARN of every role and user of the caller's account begins.
func (c Caller) AccountARN() string { return "arn:" + c.Partition + ":iam::" + c.Account + ":" }

// ARN is that of the role or user, given its path, which STS does not tell.
func (c Caller) ARN(path string) string {
	if c.Session == "" {
		return c.AccountARN() + "user" + path + c.Name
	}
	return c.AccountARN() + "role" + path + c.Name
}

// Lookup returns the IAM action that describes the caller, and the parameter that takes its name.
func (c Caller) Lookup() (action, parameter string) {
	if c.Session == "" {
		return "GetUser", "UserName"
	}
	return "GetRole", "RoleName"
}
