package watch

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// errTooOld means that a watch of changes has to list its keys again.
var errTooOld = errors.New("the changes since the last result are no longer known")

// changesHeader is how an agent shows that it has understood ?changes. Release 0.1.0 would send all keys.
const changesHeader = "X-Changes-Since"

// asChanges turns a reply to ?changes into what a handler gets. That is nil if nothing has changed.
func asChanges(resp *http.Response, keys json.RawMessage, index uint64) (json.RawMessage, error) {
	switch {
	case resp.Header.Get(changesHeader) == "":
		return nil, errors.New("this agent cannot send only the changed keys; upgrade it, or watch without changes")
	case index > 0 && string(keys) == "[]":
		return nil, nil
	}
	return fmt.Appendf(nil, `{"Full":%t,"Keys":%s}`, index == 0, keys), nil
}
