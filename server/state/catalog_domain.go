package state

import "example.com/muster/server/internal/db"

// catalogDomain uses the command codes 20 to 39.
func catalogDomain() domain {
	return domain{
		tables: []db.AnyTable{nodeTable, instanceTable, checkTable, nameTable, markTable, coordinateTable, queryTable},
		commands: []anyCommand{
			CatalogRegister, CatalogDeregister, MemberSet, MemberRemove, CoordinatesSet, QuerySet, QueryDelete,
		},
	}
}
