//go:build outside

package tools

import "fmt"

// RunHostTask launches an instance at ip, adds it to an ECS cluster, and starts a host-mode task on it.
func (m *Moto) RunHostTask(cluster, family, ip string) {
	m.t.Helper()
	if len(m.callECS("DescribeClusters", `{"clusters":[%q]}`, cluster).Clusters) == 0 {
		m.callECS("CreateCluster", `{"clusterName":%q}`, cluster)
	}
	identity := fmt.Sprintf(`{"instanceId":%q}`, m.RunInstance(ip, map[string]string{"Name": cluster}))
	m.callECS("RegisterContainerInstance", `{"cluster":%q,"instanceIdentityDocument":%q}`, cluster, identity)
	// The port is taken on the other instances, which leaves only the new one.
	m.callECS("RegisterTaskDefinition", `{"family":%q,"networkMode":"host","containerDefinitions":[{"name":"agent","image":"muster","memory":64,
		"portMappings":[{"containerPort":8301,"hostPort":8301}]}]}`, family)
	m.callECS("RunTask", `{"cluster":%q,"taskDefinition":%q,"launchType":"EC2"}`, cluster, family)
}
