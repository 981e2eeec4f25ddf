package config

import (
	"example.com/muster/agent/internal/netaddr"
	"example.com/muster/internal/model"
)

// The services, checks and watches of a Config, and their parts, named here for outside programs.
type (
	ServiceDefinition = model.ServiceDefinition
	NodeService       = model.NodeService
	ServiceAddress    = model.ServiceAddress
	Weights           = model.Weights
	RaftIndex         = model.RaftIndex
	CheckDefinition   = model.CheckDefinition
	Duration          = model.Duration
	WatchDefinition   = model.WatchDefinition
	WatchHTTPHandler  = model.WatchHTTPHandler
)

// The auth methods of a Config, and their parts.
type (
	ACLMethodDefinition  = model.ACLMethodDefinition
	ACLAuthMethod        = model.ACLAuthMethod
	ACLAuthConfig        = model.ACLAuthConfig
	ACLJWTConfig         = model.ACLJWTConfig
	ACLKubernetesConfig  = model.ACLKubernetesConfig
	ACLAWSConfig         = model.ACLAWSConfig
	ACLBindingRule       = model.ACLBindingRule
	ACLTemplateVariables = model.ACLTemplateVariables
)

type (
	// Machine is the source of facts about the network.
	Machine = netaddr.Machine
	// Interface is a network interface and its addresses.
	Interface = netaddr.Interface
	// AddressChoice is the address that a Machine picks to advertise.
	AddressChoice = netaddr.Choice
)
