package authmethod

import (
	"strings"

	"example.com/muster/internal/filter"
	"example.com/muster/internal/model"
)

// What a selector sees of an identity, for each type of method.
type (
	jwtFields struct {
		Value map[string]string   `bexpr:"value"`
		List  map[string][]string `bexpr:"list"`
	}
	kubernetesFields struct {
		ServiceAccount struct {
			objectFields
			Namespace string `bexpr:"namespace"`
		} `bexpr:"serviceaccount"`
		Pod  objectFields `bexpr:"pod"`
		Node struct {
			Name string `bexpr:"name"`
		} `bexpr:"node"`
	}
	objectFields struct {
		Name string `bexpr:"name"`
		UID  string `bexpr:"uid"`
	}
	awsFields struct {
		Account string            `bexpr:"account_id"`
		ID      string            `bexpr:"entity_id"`
		Name    string            `bexpr:"entity_name"`
		Path    string            `bexpr:"entity_path"`
		Session string            `bexpr:"session_name"`
		Tags    map[string]string `bexpr:"entity_tags"`
	}
)

// Assert reports whether an expression holds for an identity. An empty one does. vars fill in the ${name}
// of its quoted values, as data. An Identity that Verify did not make is taken for a JWT's.
func Assert(assertion string, id Identity, vars map[string]string) (bool, error) {
	if strings.TrimSpace(assertion) == "" {
		return true, nil
	}
	v := id.Values
	switch id.kind {
	case model.ACLAuthKubernetes:
		f := kubernetesFields{Pod: objectFields{v["pod.name"], v["pod.uid"]}}
		f.ServiceAccount.objectFields = objectFields{v["serviceaccount.name"], v["serviceaccount.uid"]}
		f.ServiceAccount.Namespace, f.Node.Name = v["serviceaccount.namespace"], v["node.name"]
		return holds(assertion, f, vars)
	case model.ACLAuthAWS:
		return holds(assertion, awsFields{v["account_id"], v["entity_id"], v["entity_name"], v["entity_path"], v["session_name"], under("entity_tags.", v)}, vars)
	}
	return holds(assertion, jwtFields{under("value.", v), under("list.", id.Lists)}, vars)
}

func holds[T any](expr string, fields T, vars map[string]string) (bool, error) {
	f, err := filter.CompileWith[T](expr, vars)
	return err == nil && f.Match(fields), err
}

func under[V any](prefix string, all map[string]V) map[string]V {
	part := map[string]V{}
	for name, value := range all {
		if key, ok := strings.CutPrefix(name, prefix); ok {
			part[key] = value
		}
	}
	return part
}
