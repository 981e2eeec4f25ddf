# Installs the built program as a service, and configures it from the Vagrantfile's variables. It may be run again.
$ErrorActionPreference = 'Stop'
$built = 'C:\vagrant\dist\windows_amd64\agent.exe'
$dir = 'C:\Program Files\Muster'

function Invoke-Agent {
    & "$dir\agent.exe" @args
    if ($LASTEXITCODE) { throw "agent $args failed" }
}

if (-not (Test-Path $built)) { throw 'There is no agent.exe. On the host, run: go run ./deploy/package -targets windows/amd64' }
if (Get-Service muster -ErrorAction SilentlyContinue) { Invoke-Agent service uninstall }
New-Item -ItemType Directory -Force "$dir\config" | Out-Null
Copy-Item $built $dir -Force

# Only the system and administrators may read the key or the token.
icacls "$dir\config" /inheritance:r /grant '*S-1-5-18:(OI)(CI)F' '*S-1-5-32-544:(OI)(CI)F' | Out-Null
if ($env:GOSSIP_KEY) {
    Set-Content "$dir\config\gossip.key" $env:GOSSIP_KEY
    $access = 'encrypt_file = "C:/Program Files/Muster/config/gossip.key"'
} elseif (Test-Path 'C:\vagrant\join\token') {
    Set-Content "$dir\config\join.token" (Get-Content 'C:\vagrant\join\token')
    $pin = Get-Content 'C:\vagrant\join\pin'
    $access = "auto_config { enabled = true, ca_pin = `"$pin`", intro_token_file = `"C:/Program Files/Muster/config/join.token`" }"
} else {
    throw 'There is no join token. The last server makes it, so bring the servers up first.'
}
Set-Content "$dir\config\vagrant.hcl" @"
data_dir   = "C:/ProgramData/Muster/data"
bind_addr  = "$env:ADDRESS"
retry_join = ["$($env:SERVERS.Replace(' ', '", "'))"]
$access
"@

Remove-NetFirewallRule -DisplayName 'Muster gossip' -ErrorAction SilentlyContinue
foreach ($protocol in 'TCP', 'UDP') {
    New-NetFirewallRule -DisplayName 'Muster gossip' -Direction Inbound -Action Allow -Protocol $protocol -LocalPort 8301 | Out-Null
}

Invoke-Agent service install "-config-dir=$dir\config"
Invoke-Agent service start
