// Package operatorapi serves /v1/status and /v1/operator.
package operatorapi

import (
	"cmp"
	"encoding/base64"
	"net/http"

	"github.com/hashicorp/memberlist"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
)

// Routes returns the routes.
func Routes() []httpapi.Route {
	server, open := httpapi.ByServer(), httpapi.Open("load balancers and start-up scripts ask with no token, as they do of Consul")
	const keyringPath = "/v1/operator/keyring"
	return []httpapi.Route{
		{Method: http.MethodGet, Path: "/v1/status/leader", Access: open, Handle: get(calls.StatusLeader)},
		{Method: http.MethodGet, Path: "/v1/status/peers", Access: open, Handle: get(calls.StatusPeers)},
		{Method: http.MethodGet, Path: "/v1/operator/raft/configuration", Access: server, Handle: get(calls.RaftConfiguration)},
		{Method: http.MethodDelete, Path: "/v1/operator/raft/peer", Access: server, Handle: removePeer},
		{Method: http.MethodPost, Path: "/v1/operator/raft/transfer-leader", Access: server, Handle: transferLeader},
		{Method: http.MethodGet, Path: "/v1/operator/autopilot/configuration", Access: server, Handle: get(calls.AutopilotGet)},
		{Method: http.MethodPut, Path: "/v1/operator/autopilot/configuration", Access: server, Handle: setAutopilot},
		{Method: http.MethodGet, Path: "/v1/operator/autopilot/health", Access: server, Handle: health},
		{Method: http.MethodGet, Path: "/v1/operator/autopilot/state", Access: server, Handle: autopilotState},
		{Method: http.MethodGet, Path: "/v1/operator/usage", Access: server, Handle: usage},
		{Method: http.MethodGet, Path: "/v1/operator/backup", Access: server, Handle: get(calls.BackupStatus)},
		{Method: http.MethodGet, Path: keyringPath, Access: server, Handle: keyring(calls.KeyringList)},
		{Method: http.MethodPost, Path: keyringPath, Access: server, Handle: keyring(calls.KeyringInstall)},
		{Method: http.MethodPut, Path: keyringPath, Access: server, Handle: keyring(calls.KeyringUse)},
		{Method: http.MethodDelete, Path: keyringPath, Access: server, Handle: keyring(calls.KeyringRemove)},
	}
}

// get serves a read that does not come from the replicated state, and so cannot block.
func get[R any](m rpc.Read[rpc.None, R]) func(*httpapi.Call) error {
	return func(c *httpapi.Call) error {
		o, err := c.ReadOptions()
		if err != nil {
			return err
		}
		r, meta, err := m.Call(c.Context(), c.RPC, o, rpc.None{})
		if err != nil {
			return err
		}
		c.SetMeta(o, meta)
		return httpapi.SendJSON(c, r)
	}
}

func removePeer(c *httpapi.Call) error {
	id, address := c.Query.Get("id"), c.Query.Get("address")
	if (id == "") == (address == "") {
		return httpapi.BadRequest("Must specify either ?id with the server's ID or ?address with IP:port of peer to remove")
	}
	_, err := calls.RaftRemovePeer.Call(c.Context(), c.RPC, c.Options(), calls.PeerRequest{Peer: cmp.Or(id, address)})
	return err
}

func transferLeader(c *httpapi.Call) error {
	if _, err := calls.RaftTransferLeader.Call(c.Context(), c.RPC, c.Options(), calls.PeerRequest{Peer: c.Query.Get("id")}); err != nil {
		return err
	}
	return httpapi.SendJSON(c, struct{ Success bool }{true})
}

func setAutopilot(c *httpapi.Call) (err error) {
	q := calls.AutopilotRequest{CAS: c.Query.Has("cas")}
	if err := httpapi.Decode(c, &q.Config); err != nil {
		return err
	}
	if q.Config.ModifyIndex, err = c.Uint("cas"); err != nil {
		return err
	}
	return httpapi.Write(c, calls.AutopilotSet, q)
}

// health answers 429 for an unhealthy cluster, as Consul does.
func health(c *httpapi.Call) error {
	h, _, err := calls.AutopilotHealth.Call(c.Context(), c.RPC, c.Options(), rpc.None{})
	if err != nil {
		return err
	}
	if !h.Healthy {
		return httpapi.SendStatus(c, http.StatusTooManyRequests, h)
	}
	return httpapi.SendJSON(c, h)
}

func keyring(op calls.KeyringOp) func(*httpapi.Call) error {
	const maxRelays = 5
	return func(c *httpapi.Call) error {
		var body struct{ Key string }
		if err := httpapi.Decode(c, &body); err != nil {
			return err
		}
		relays, err := c.Uint("relay-factor")
		if err != nil || relays > maxRelays {
			return httpapi.BadRequest("Invalid relay factor: use a number from 0 to %d", maxRelays)
		}
		if op != calls.KeyringList {
			if key, err := base64.StdEncoding.DecodeString(body.Key); err != nil || memberlist.ValidateKey(key) != nil {
				return httpapi.BadRequest("the key must be 16, 24 or 32 bytes in base64; 'agent keygen' makes one")
			}
			if c.Flag("local-only") {
				return httpapi.BadRequest("local-only is for listing: a change to one pool alone would cut it off")
			}
		}
		q := calls.KeyringRequest{Op: op, Key: body.Key, RelayFactor: uint8(relays), LocalOnly: c.Flag("local-only")}
		rings, _, err := calls.Keyring.Call(c.Context(), c.RPC, c.Options(), q)
		if err != nil || op != calls.KeyringList {
			return err
		}
		return httpapi.SendJSON(c, rings)
	}
}
