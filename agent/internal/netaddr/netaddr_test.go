package netaddr

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func up(name string, prefixes ...string) Interface {
	in := Interface{Name: name, Flags: net.FlagUp}
	if name == "lo" {
		in.Flags |= net.FlagLoopback
	}
	for _, p := range prefixes {
		in.Addrs = append(in.Addrs, netip.MustParsePrefix(p))
	}
	return in
}

func down(name, prefix string) Interface {
	return Interface{Name: name, Addrs: []netip.Prefix{netip.MustParsePrefix(prefix)}}
}

func busyHost() Machine {
	return Static("eth1", up("lo", "127.0.0.1/8", "::1/128"), up("eth0", "fe80::1/64", "fd00::5/64", "10.1.2.3/16"),
		up("eth1", "192.168.7.9/24"), up("ppp0", "8.8.4.4/32"), down("eth2", "10.9.9.9/8"))
}

func TestExpand(t *testing.T) {
	for template, want := range map[string]string{
		`10.0.0.1`:                       "10.0.0.1",
		`{{ GetPrivateIP }}`:             "192.168.7.9",
		`{{GetPrivateIPs}}`:              "10.1.2.3 192.168.7.9 fd00::5",
		`{{ GetPublicIP }}:8301`:         "8.8.4.4:8301",
		`{{ GetInterfaceIP "eth0" }}`:    "10.1.2.3",
		"{{ GetInterfaceIP `^eth1$` }}":  "192.168.7.9",
		`{{ GetInterfaceIPs "lo" }}`:     "127.0.0.1 ::1",
		`{{ GetInterfaceIP "missing" }}`: "",

		`{{ GetPrivateInterfaces | include "network" "10.0.0.0/8" | attr "address" }}`:                    "10.1.2.3",
		`{{ GetDefaultInterfaces | attr "name" }}`:                                                        "eth1",
		`{{ . | include "flags" "loopback" | exclude "type" "ipv6" | join "address" " " }}`:               "127.0.0.1",
		`{{ GetAllInterfaces | include "type" "ipv4" | sort "-name" | limit 2 | join "name" "," }}`:       "ppp0,lo",
		`{{ GetAllInterfaces | unique "name" | offset -1 | attr "name" }}`:                                "eth2",
		`{{ GetDefaultInterfaces | math "network" "+1" | attr "address" }}`:                               "192.168.7.1",
		`{{ attr "address" (include "name" "ppp" GetAllInterfaces) }}`:                                    "8.8.4.4",
		`{{ with $a := GetPrivateInterfaces }}{{ range $a }}{{ attr "name" . }} {{ end }}{{ end }}`:       "eth1 eth0 eth0 ",
		`{{ range $i := GetPublicInterfaces }}{{ $i | attr "address" }}{{ end }}`:                         "8.8.4.4",
		`{{/* a VPN, if any */}}{{ with GetInterfaceIP "tun0" }}{{ . }}{{ else }}127.0.0.1{{ end -}}    `: "127.0.0.1",
	} {
		if got, err := busyHost().Expand(template); err != nil || got != want {
			t.Errorf("%s = %q, %v; want %q", template, got, err, want)
		}
		if err := CheckTemplate(template); err != nil {
			t.Errorf("CheckTemplate(%s) = %v", template, err)
		}
	}
}

func TestBadTemplates(t *testing.T) {
	for template, want := range map[string]string{
		`{{ GetPrivateIp }}`:                        `did you mean "GetPrivateIP"?`,
		`{{ GetPrivateIP`:                           "unclosed action",
		`{{ GetInterfaceIP eth0 }}`:                 `unknown template function "eth0"`,
		`{{ GetInterfaceIP }}`:                      "takes 1 arguments",
		`{{ GetInterfaceIP 1 }}`:                    "must be text",
		`{{ GetPrivateInterfaces }}`:                `attr "address"`,
		`{{ . | sort "colour" | attr "name" }}`:     "cannot sort by",
		`{{ . | limit -1 | attr "name" }}`:          "negative",
		`{{ . | include "network" "localhost:1" }}`: "is not a network",
		`{{ .Name }}`:                               "do not support",

		"{{" + strings.Repeat("(", 5000): "longer than",
	} {
		if err := CheckTemplate(template); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: %v; want %q", template, err, want)
		}
	}
	if err := CheckTemplate(`{{ . | offset 5 | attr "address" }}`); err != nil {
		t.Errorf("a template that suits a larger machine: %v", err)
	}
	nested := strings.Repeat("{{range $}}", 40) + strings.Repeat("{{end}}", 40)
	if _, err := busyHost().Expand(nested); err == nil || !strings.Contains(err.Error(), "too much work") {
		t.Errorf("nested ranges: %v", err)
	}
}

func TestChoose(t *testing.T) {
	lo := up("lo", "127.0.0.1/8")
	for _, tc := range []struct {
		name      string
		machine   Machine
		ipv6      bool
		addr, why string
	}{
		{"one", Static("", lo, up("eth0", "10.0.0.5/8", "8.8.4.4/32")), false, "10.0.0.5", ""},
		{"default route", busyHost(), false, "192.168.7.9", "default route; passed over 10.1.2.3 (eth0)"},
		{"docker", Static("", up("docker0", "172.17.0.1/16"), up("eth0", "10.0.0.5/8")), false, "10.0.0.5", "container"},
		{"vagrant", Static("eth0", up("eth0", "10.0.2.15/24"), up("eth1", "192.168.56.11/24")), false, "192.168.56.11", "virtual machine"},
		{"no route", Static("", up("b", "100.64.0.9/10"), up("a", "10.0.0.5/8")), false, "100.64.0.9", "lists it first"},
		{"only a bridge", Static("eth0", up("eth0", "8.8.4.4/32"), up("docker0", "172.17.0.1/16")), false, "172.17.0.1", "cannot reach"},
		{"ipv6", busyHost(), true, "fd00::5", ""},
	} {
		got, err := tc.machine.Choose(tc.ipv6)
		if err != nil || got.Addr.String() != tc.addr || !strings.Contains(got.Why, tc.why) || (got.Why == "") != (tc.why == "") {
			t.Errorf("%s: %+v, %v; want %s, %q", tc.name, got, err, tc.addr, tc.why)
		}
	}
	_, err := Static("eth0", lo, up("eth0", "8.8.4.4/32"), down("eth1", "10.0.0.5/8")).Choose(false)
	if want := "127.0.0.1 (lo), 8.8.4.4 (eth0), 10.0.0.5 (eth1, down)"; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("no private address: %v; want %q", err, want)
	}
}

func TestDefaultRouteHasLowestMetric(t *testing.T) {
	const table = `Iface	Destination	Gateway 	Flags	RefCnt	Use	Metric	Mask		MTU	Window	IRTT
tun0	00000000	0100080A	0003	0	0	0	00000080	0	0	0
wlan0	00000000	0101A8C0	0003	0	0	600	00000000	0	0	0
eth0	00000000	0100000A	0003	0	0	100	00000000	0	0	0
`
	if got := defaultRouteIn(table); got != "eth0" {
		t.Errorf("got %q", got)
	}
}

func TestSystemListsLoopback(t *testing.T) {
	got, err := System().Expand(`{{ GetAllInterfaces | include "flags" "loopback" | join "address" " " }}`)
	if err != nil || !slices.Contains(strings.Fields(got), "127.0.0.1") {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzExpand(f *testing.F) {
	f.Add(`{{ GetPrivateInterfaces | include "network" "10.0.0.0/8" | math "address" "+1" | attr "address" }}`)
	f.Add(`{{ range $a := . | sort "-size" | offset 1 | math "mask" "8" }}{{ join "name" "," $a }}{{ end }}`)
	f.Fuzz(func(t *testing.T, template string) {
		first, err := busyHost().Expand(template)
		if second, err2 := busyHost().Expand(template); first != second || (err == nil) != (err2 == nil) {
			t.Errorf("two runs differ: %q, %v and %q, %v", first, err, second, err2)
		}
	})
}
