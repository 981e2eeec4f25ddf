package aclapi

import (
	"net/http"
	"strings"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
)

func listTemplates(c *httpapi.Call) error {
	byName := map[string]model.ACLTemplate{}
	for _, t := range acl.Templates() {
		byName[t.TemplateName] = t
	}
	return httpapi.SendJSON(c, byName)
}

func readTemplate(c *httpapi.Call) error {
	t, err := acl.Template(c.Rest)
	if err != nil {
		return httpapi.Errorf(http.StatusNotFound, "ACL not found: %v", err)
	}
	return httpapi.SendJSON(c, t)
}

func previewTemplate(c *httpapi.Call) error {
	var vars model.ACLTemplateVariables
	if err := httpapi.Decode(c, &vars); err != nil {
		return err
	}
	t, err := acl.CheckTemplate(c.Rest, vars)
	if err != nil {
		return httpapi.BadRequest("%v", err)
	}
	return httpapi.SendJSON(c, model.ACLPolicy{
		Name: t.TemplateName, Description: t.Description, Rules: strings.ReplaceAll(t.Template, acl.TemplateVariable, vars.Name),
	})
}
