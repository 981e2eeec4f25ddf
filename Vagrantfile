# A closed cluster of three servers, a Linux client and a Windows client, from what this builds:
#   go run ./deploy/package -targets linux/amd64,windows/amd64
require "securerandom"

servers = { "server-1" => "192.168.56.11", "server-2" => "192.168.56.12", "server-3" => "192.168.56.13" }
linux_clients = { "linux-client" => "192.168.56.21" }
windows_address = "192.168.56.22"

# The servers' secret is made once. A checkout that has a gossip key began as an open cluster, and stays one.
secret_file, key_file = %w[cluster.secret gossip.key].map { |name| File.join(__dir__, ".vagrant", name) }
closed = !File.exist?(key_file)
warn "This cluster is open. For a closed one, run 'vagrant destroy' and delete #{key_file}." unless closed
if closed && !File.exist?(secret_file)
  FileUtils.mkdir_p(File.dirname(secret_file))
  File.write(secret_file, SecureRandom.alphanumeric(48), perm: 0o600)
end

provision = lambda do |machine, name, address, script|
  # Every guest also has 10.0.2.15, at which no other can reach it, so each is told its address.
  env = { "ROLE" => servers.key?(name) ? "server" : "client", "ADDRESS" => address, "SERVERS" => servers.values.join(" ") }
  if !closed
    env["GOSSIP_KEY"] = File.read(key_file).strip
  elsif servers.key?(name)
    machine.vm.provision "file", source: secret_file, destination: "/home/vagrant/cluster.secret"
    # The last server writes the pin and a join token into each client's own folder.
    if name == servers.keys.last
      env["INVITE"] = [*linux_clients.keys, "windows-client"].join(" ")
      machine.vm.synced_folder ".vagrant/join", "/vagrant/join", create: true
    end
  else
    machine.vm.synced_folder ".vagrant/join/#{name}", "/vagrant/join", create: true
  end
  machine.vm.provision "shell", path: script, env: env
end

Vagrant.configure("2") do |config|
  if closed
    # Not the whole checkout, which holds the secret.
    config.vm.synced_folder ".", "/vagrant", disabled: true
    config.vm.synced_folder "dist", "/vagrant/dist", create: true
  end

  servers.merge(linux_clients).each do |name, address|
    config.vm.define name, primary: name == "server-1" do |machine|
      machine.vm.box = "bento/debian-12"
      machine.vm.hostname = name
      machine.vm.network "private_network", ip: address
      machine.vm.provider("virtualbox") { |box| box.memory = 512 }
      provision.call(machine, name, address, "deploy/vagrant/linux.sh")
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
    provision.call(machine, "windows-client", windows_address, "deploy/vagrant/windows.ps1")
  end
end
