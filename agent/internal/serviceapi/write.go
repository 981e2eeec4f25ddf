package serviceapi

import (
	"errors"
	"net/http"
	"strconv"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/local"
	"example.com/muster/internal/model"
)

func (a api) registerService(c *httpapi.Call, who caller) error {
	var def model.ServiceDefinition
	if err := httpapi.Decode(c, &def); err != nil {
		return err
	}
	c.Concerns("set", "service", def.ServiceID())
	// The token that was checked is the one that syncs, whatever the body says.
	def.Token = a.state.OwnToken(c.Token)
	for _, check := range append([]*model.CheckDefinition{def.Check}, def.Checks...) {
		if check != nil {
			check.Token = ""
		}
	}
	return a.state.AddService(&def, c.Flag("replace-existing-checks"), who.mayWrite)
}

func (a api) registerCheck(c *httpapi.Call, who caller) error {
	var def model.CheckDefinition
	if err := httpapi.Decode(c, &def); err != nil {
		return err
	}
	c.Concerns("set", "check", def.CheckID())
	def.Token = a.state.OwnToken(c.Token)
	return a.state.AddCheck(&def, who.mayWrite)
}

func (a api) deregisterService(c *httpapi.Call, who caller) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing service ID")
	}
	return who.removed(a.state.RemoveService(c.Rest, who.mayWrite))
}

func (a api) deregisterCheck(c *httpapi.Call, who caller) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing check ID")
	}
	return who.removed(a.state.RemoveCheck(c.Rest, who.mayWrite))
}

// removed lets the removal of an unknown ID succeed, so that shutdown scripts
// can be repeated. With no service to check the token against, that is only
// for callers who may write the node, as all may without ACLs.
func (who caller) removed(err error) error {
	if errors.Is(err, local.ErrNotFound) && who.mayWrite("") == nil {
		return nil
	}
	return notFound(err)
}

func notFound(err error) error {
	if errors.Is(err, local.ErrNotFound) {
		return httpapi.Errorf(http.StatusNotFound, "%v", err)
	}
	return err
}

func (a api) heartbeat(status string) func(*httpapi.Call, caller) error {
	return func(c *httpapi.Call, who caller) error {
		return a.state.UpdateTTL(c.Rest, status, c.Query.Get("note"), who.mayWrite)
	}
}

func (a api) updateCheck(c *httpapi.Call, who caller) error {
	var update struct{ Status, Output string }
	if err := httpapi.Decode(c, &update); err != nil {
		return err
	}
	return a.state.UpdateTTL(c.Rest, update.Status, update.Output, who.mayWrite)
}

func (a api) serviceMaintenance(c *httpapi.Call, who caller) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing service ID")
	}
	return notFound(a.maintenance(c, who, c.Rest))
}

func (a api) nodeMaintenance(c *httpapi.Call, who caller) error { return a.maintenance(c, who, "") }

func (a api) maintenance(c *httpapi.Call, who caller, serviceID string) error {
	if !c.Query.Has("enable") {
		return httpapi.BadRequest("Missing value for enable")
	}
	enable, err := strconv.ParseBool(c.Query.Get("enable"))
	if err != nil {
		return httpapi.BadRequest("Invalid value for enable: %.40q", c.Query.Get("enable"))
	}
	return a.state.SetMaintenance(local.Maintenance{
		ServiceID: serviceID,
		Enable:    enable,
		Reason:    c.Query.Get("reason"),
		Token:     a.state.OwnToken(c.Token),
	}, who.mayWrite)
}
