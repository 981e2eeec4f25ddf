package model

// Census counts what one datacenter holds.
type Census struct {
	Nodes            int
	Services         int
	ServiceInstances int
	// BillableServiceInstances is Consul's name for the instances of every service but "consul".
	BillableServiceInstances int
	KVEntries                int
	Sessions                 int
}

// DatacenterCensus is a Census, and where it was taken.
type DatacenterCensus struct {
	Datacenter string
	Census     Census
}
