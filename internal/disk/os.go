package disk

import "os"

// OS is the real file system.
type OS struct{}

// Open opens a file.
func (OS) Open(path string, flag int) (File, error) {
	var f *os.File
	err := whenFree(func() (err error) {
		f, err = os.OpenFile(path, flag, 0o600)
		return err
	})
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

// Mkdir makes a folder.
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o700) }

// Stat follows links.
func (OS) Stat(path string) (Entry, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Entry{}, err
	}
	return Entry{info.Name(), info.Mode().Type()}, nil
}

// ReadDir lists a folder.
func (OS) ReadDir(path string) ([]Entry, error) {
	found, err := os.ReadDir(path)
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = Entry{e.Name(), e.Type()}
	}
	return entries, err
}

// Remove removes a file or an empty folder.
func (OS) Remove(path string) error { return whenFree(func() error { return os.Remove(path) }) }

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
