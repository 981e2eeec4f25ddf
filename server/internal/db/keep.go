package db

// Keep copies a table's rows from another database of the same schema.
func (tx *Tx) Keep(from Reader, t AnyTable) (err error) {
	from.read(t.trees()[0], "", true).Ascend(func(it item) bool {
		var data []byte
		if data, err = t.encode(it.row); err == nil {
			err = t.load(tx, data)
		}
		return err == nil
	})
	return err
}
