//go:build outside

package deploy

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// recorder stands in for Vagrant, and prints what the Vagrantfile asks for each machine.
const recorder = `
require "fileutils"
require "json"
class Machine
  attr_reader :plan
  def initialize(name = nil, folders = { "/vagrant" => "." }) = @plan = { name: name, folders: folders.dup, files: {}, machines: [] }
  def vm = self
  def method_missing(*) = nil
  def define(name, **) = @plan[:machines] << Machine.new(name, @plan[:folders]).tap { |m| yield m }.plan
  def synced_folder(host, guest, disabled: false, **) = disabled ? @plan[:folders].delete(guest) : @plan[:folders][guest] = host
  def provision(kind, **o) = kind == "file" ? @plan[:files][o[:destination]] = o[:source] : @plan.merge!(o)
end
module Vagrant
  def self.configure(_) = puts(Machine.new.tap { |m| yield m }.plan[:machines].to_json)
end
load File.expand_path("Vagrantfile")
`

func checkout(t *testing.T) string {
	dir := t.TempDir()
	harness.WriteFile(t, dir+"/Vagrantfile", repoFile(t, "Vagrantfile"))
	must(t, os.CopyFS(dir+"/deploy/vagrant", os.DirFS(harness.Root(t)+"/deploy/vagrant")))
	return dir
}

func TestVagrantfileIsValid(t *testing.T) {
	t.Parallel()
	env := []string{"VAGRANT_CHECKPOINT_DISABLE=1", "VAGRANT_HOME=" + t.TempDir()}
	harness.Contains(t, run(t, checkout(t), env, "vagrant", "validate", "--ignore-provider"), "validated successfully")
}

// vagrantUp provisions the machines one at a time, on loopback.
func vagrantUp(t *testing.T, dir string) (servers, clients []*harness.Node) {
	var machines []struct {
		Name, Path          string
		Env, Folders, Files map[string]string
	}
	must(t, json.Unmarshal([]byte(run(t, dir, nil, "ruby", "-e", recorder)), &machines))
	must(t, os.MkdirAll(dir+"/dist/windows_amd64", 0o700))
	harness.WriteFile(t, dir+"/dist/muster_0.2.0_linux_amd64.deb", "")
	harness.WriteFile(t, dir+"/dist/windows_amd64/agent.exe", standIn)
	c := harness.New(t)
	var guests []*guest
	var addresses []string
	for _, m := range machines {
		g := newGuest(t, c.Node(m.Name, `retry_interval = "500ms" autopilot { server_stabilization_time = "1s" }`))
		guests, addresses = append(guests, g), append(addresses, m.Env["ADDRESS"], g.IP.String())
	}
	for i, m := range machines {
		g := guests[i]
		for to, from := range m.Folders {
			if secret, err := filepath.Rel(from, ".vagrant/cluster.secret"); err != nil || (filepath.IsLocal(secret) && m.Env["GOSSIP_KEY"] == "") {
				t.Fatalf("%s can read the secret in %s (%v)", m.Name, to, err)
			}
			must(t, os.MkdirAll(filepath.Join(dir, from), 0o700))
			must(t, os.MkdirAll(filepath.Dir(g.root+to), 0o700))
			must(t, os.Symlink(filepath.Join(dir, from), g.root+to))
		}
		for to, from := range m.Files {
			run(t, dir, nil, "cp", from, g.root+to)
		}
		for name, value := range m.Env {
			g.env = append(g.env, name+"="+strings.NewReplacer(addresses...).Replace(value))
		}
		// Here the share is a link, which find follows only if its name ends in a slash.
		g.begin(strings.Replace(repoFile(t, m.Path), "find /vagrant/dist ", "find /vagrant/dist/ ", 1))
		if provision(t, g); m.Env["ROLE"] == "server" {
			servers = append(servers, g.Node)
		} else {
			clients = append(clients, g.Node)
		}
	}
	return servers, clients
}

func TestVagrantMachinesFormAClosedCluster(t *testing.T) {
	t.Parallel()
	dir := checkout(t)
	servers, clients := vagrantUp(t, dir)
	readSecret(t, dir+"/.vagrant/cluster.secret").closed(t, servers, clients...)
}

func TestAnOpenVagrantCheckoutStaysOpen(t *testing.T) {
	t.Parallel()
	dir := checkout(t)
	must(t, os.Mkdir(dir+"/.vagrant", 0o700))
	harness.WriteFile(t, dir+"/.vagrant/gossip.key", strings.Repeat("key0", 8))
	servers, clients := vagrantUp(t, dir)
	formed(t, servers, clients...)
}
