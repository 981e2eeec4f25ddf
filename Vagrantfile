# Three servers, a Linux client and a Windows client, from what this builds:
#   go run ./deploy/package -targets linux/amd64,windows/amd64
require "securerandom"

servers = { "server-1" => "192.168.56.11", "server-2" => "192.168.56.12", "server-3" => "192.168.56.13" }
linux_clients = { "linux-client" => "192.168.56.21" }
windows_address = "192.168.56.22"

# One gossip key for this checkout, kept so that a machine made later gets the same.
key_file = File.join(__dir__, ".vagrant", "gossip.key")
unless File.exist?(key_file)
  FileUtils.mkdir_p(File.dirname(key_file))
  File.write(key_file, SecureRandom.base64(32), perm: 0o600)
end

# Every guest also has 10.0.2.15, at which no other can reach it, so each is told its address.
settings = lambda do |address, role|
  { "ROLE" => role, "ADDRESS" => address, "SERVERS" => servers.values.join(" "), "GOSSIP_KEY" => File.read(key_file).strip }
end

Vagrant.configure("2") do |config|
  servers.merge(linux_clients).each do |name, address|
    config.vm.define name, primary: name == "server-1" do |machine|
      machine.vm.box = "bento/debian-12"
      machine.vm.hostname = name
      machine.vm.network "private_network", ip: address
      machine.vm.provider("virtualbox") { |box| box.memory = 512 }
      machine.vm.provision "shell", path: "deploy/vagrant/linux.sh", env: settings.call(address, servers.key?(name) ? "server" : "client")
    end
  end

  config.vm.define "windows-client" do |machine|
    machine.vm.box = "gusztavvargadr/windows-server-2022-standard-core"
    machine.vm.guest = :windows
    # Not WinRM, which Debian's Vagrant lacks.
    machine.vm.communicator = "winssh"
    machine.vm.hostname = "windows-client"
    machine.vm.network "private_network", ip: windows_address
    machine.vm.provider("virtualbox") { |box| box.memory = 2048 }
    machine.vm.provision "shell", path: "deploy/vagrant/windows.ps1", env: settings.call(windows_address, "client")
  end
end
