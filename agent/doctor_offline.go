package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/autoconfig"
	"example.com/muster/agent/internal/doctor"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/tlsconf"
)

// Examine checks what an agent with this config would meet, without starting it. It changes nothing
// on disk or in the cluster.
func Examine(ctx context.Context, load func() (*config.Config, []config.Warning, error)) checklist.Report {
	c, warnings, err := load()
	local := configChecks(c, warnings, err)
	if err != nil {
		var report checklist.Report
		for _, check := range append(local, checklist.Check{Name: "the rest", Status: checklist.NotChecked, Detail: "it needs a valid config"}) {
			check.Subject = "agent"
			report.Add(check)
		}
		return report
	}
	fail := func(name string, reason fault.Code, err error, fix string) {
		local = append(local, checklist.Check{Name: name, Status: checklist.Failed, Reason: string(reason), Detail: err.Error(), Fix: fix})
	}
	saved, dirCheck := copyDataDir(datadir.Home(c.DataDir))
	local = append(local, dirCheck)
	if c, err = withAdvertise(ctx, c); err != nil {
		fail("address", "", err, "make the metadata service reachable, or set advertise_addr")
	}

	// Reading the ID and the keys cannot fail in memory, with a config that has been validated.
	nodeID, _ := saved.NodeID(c.Node.ID, hclog.NewNullLogger())
	lan := lanOptions(c, nodeID)
	if c.Server {
		// Any raft ID makes a server check that this agent's certificate is a server's.
		lan.Self.RaftID = "doctor-" + nodeID
	}
	var granted *gossip.GrantedKeys
	pool := func(o gossip.Options, setting, memory string, join config.Join) (doctor.Pool, string, func()) {
		granted, _ = loadKeys(c, saved, &o, hclog.NewNullLogger())
		p := doctor.Pool{Setting: setting, Self: o.Self, Sources: sourcesOf(join), Port: o.Bind.Port(), Encrypted: o.Keys.Ring != nil}
		addrs, clusterID := loadMemory(saved, memory, c.Datacenter, join).recall()
		for _, addr := range addrs {
			p.Servers = append(p.Servers, gossip.Member{Addr: addr, Status: gossip.Failed})
		}
		surveyor, release, err := gossip.NewSurveyor(o)
		if err != nil {
			// The check of the ports says why.
			return p, clusterID, func() {}
		}
		p.Survey = surveyor.Survey
		return p, clusterID, release
	}

	tokens, acls := c.ACL.Tokens, aclSettings(c)
	var patient doctor.Agent
	lanPool, clusterID, release := pool(lan, "retry_join", lanMemoryFile, c.JoinLAN)
	defer release()
	if patient.LAN = lanPool; c.Server && hasRaftData(datadir.Home(c.DataDir)) {
		patient.Cluster = clusterID
	}
	if c.Network.SerfWAN.Bind.IsValid() && len(sourcesOf(c.JoinWAN)) > 0 {
		wan := lan
		wan.WAN, wan.Bind, wan.Self.Addr, wan.Self.Name = true, c.Network.SerfWAN.Bind, c.Network.SerfWAN.Advertise, c.Node.Name+"."+c.Datacenter
		wanPool, _, release := pool(wan, "retry_join_wan", wanMemoryFile, c.JoinWAN)
		defer release()
		patient.WAN = &wanPool
	}
	if tls, err := tlsconf.New(tlsOptions(c)); err != nil {
		fail("certificate", fault.TLSFailed, err, "correct the files in the tls block, or run this as the agent's user")
	} else {
		if c.AutoConfig.Enabled {
			if attester, err := openAttester(c, nodeID, saved, tls, granted, hclog.NewNullLogger(), func(g calls.AttestGrant) { acls = g.Offer.ACL }); err == nil {
				patient.LAN.Attest = attester.Examine
			}
		}
		withTLS(&patient, tls, lan.Bind.Addr())
	}
	patient.Ports = portsOf(c, acls, tokens.DNS != "" || keysAreGranted(c), tokens.Default != "")
	patient.Local = local
	return doctor.Examine(ctx, patient)
}

func hasRaftData(path string) bool {
	entries, _ := os.ReadDir(filepath.Join(path, datadir.RaftDir))
	return path != "" && len(entries) > 0
}

// copyDataDir reads the agent's identity into memory, since opening the directory would lock and repair it.
func copyDataDir(path string) (*datadir.Dir, checklist.Check) {
	saved := datadir.Memory()
	result := func(status checklist.Status, detail, fix string) (*datadir.Dir, checklist.Check) {
		return saved, checklist.Check{Name: "data_dir", Status: status, Detail: detail, Fix: fix}
	}
	unreadable := func(err error) (*datadir.Dir, checklist.Check) {
		return result(checklist.NotChecked, fmt.Sprintf("%v; so the saved node ID and gossip keys are not used", err), "run this as the agent's user")
	}
	info, err := os.Stat(path)
	switch {
	case path == "":
		return result(checklist.OK, "none: everything is kept in memory", "")
	case errors.Is(err, fs.ErrNotExist):
		return result(checklist.OK, path+" does not exist yet; the agent will make it", "")
	case errors.Is(err, fs.ErrPermission):
		return unreadable(err)
	case err != nil || !info.IsDir():
		return result(checklist.Failed, path+" is not a directory", "set data_dir to a directory, or to a path where one can be made")
	}
	for _, name := range []string{
		datadir.NodeIDFile, autoconfig.StateFile, autoconfig.KeyringFile,
		lanKeyringFile, lanKeyringFile + gossip.OriginSuffix, lanKeyringFile + gossip.DateSuffix, lanMemoryFile,
		wanKeyringFile, wanKeyringFile + gossip.OriginSuffix, wanKeyringFile + gossip.DateSuffix, wanMemoryFile,
	} {
		if data, err := os.ReadFile(filepath.Join(path, name)); err == nil {
			_ = saved.WriteFile(name, data)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return unreadable(err)
		}
	}
	if runtime.GOOS != "windows" && info.Mode().Perm()&0o002 != 0 {
		return result(checklist.Warning, "every user can write to "+path, "chmod 700 it")
	}
	return result(checklist.OK, path+" can be read", "")
}
