package state

import (
	"slices"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// receipts say, for each command that ends a call, what that call answers. The handler cannot be asked again:
// it would draw other IDs, and judge the request by a state that the write itself has changed.
var receipts = byCode(
	answers(KVApply, itsResult, calls.KVApply),
	answers(TxnApply, txnResult, calls.TxnApply),
	answers(SessionCreate, fromArgument[struct{}](func(s model.Session) string { return s.ID }), calls.SessionCreate),
	answers(SessionsEnd, always(SessionsEnd, true), calls.SessionDestroy),
	answers(CatalogRegister, always(CatalogRegister, rpc.None{}), calls.CatalogRegister),
	answers(CatalogDeregister, always(CatalogDeregister, rpc.None{}), calls.CatalogDeregister),
	answers(QuerySet, fromArgument[struct{}](func(q model.PreparedQuery) string { return q.ID }), calls.QuerySet),
	answers(QueryDelete, always(QueryDelete, rpc.None{}), calls.QueryDelete),
	answers(AutopilotSet, itsResult, calls.AutopilotSet),
	answers(JoinTokenDelete, itsResult, calls.JoinTokenDelete),
	answers(AdmissionRevoke, itsResult, calls.AdmissionRevoke),
	answers(ACLBootstrap, itsResult, calls.ACLBootstrap),
	answers(ACLLogin, itsResult, calls.ACLLogin),
	answers(ACLTokenSet, itsResult, calls.ACLTokenSet, calls.ACLTokenClone),
	answers(ACLPolicySet, itsResult, calls.ACLPolicySet),
	answers(ACLRoleSet, itsResult, calls.ACLRoleSet),
	answers(ACLDelete, always(ACLDelete, true), calls.ACLTokenDelete, calls.ACLPolicyDelete, calls.ACLRoleDelete, calls.ACLLogout),
	answers(ACLAuthMethodSet, itsResult, calls.ACLAuthMethodSet),
	answers(ACLAuthMethodDelete, always(ACLAuthMethodDelete, true), calls.ACLAuthMethodDelete),
	answers(ACLBindingRuleSet, itsResult, calls.ACLBindingRuleSet),
	answers(ACLBindingRuleDelete, always(ACLBindingRuleDelete, true), calls.ACLBindingRuleDelete),
)

// Concludes reports whether the entry's receipt is the answer to the call.
func Concludes(method string, entry []byte) bool {
	r := receipts[entry[0]]
	return r != nil && slices.Contains(r.methods, method)
}

// Prepares reports whether the entry only sets up what a call needs, and does no harm if it is repeated.
func Prepares(entry []byte) bool {
	return entry[0] == ACLInit.code || entry[0] == AutoEncryptCAInit.code
}

type receipt struct {
	code    byte
	methods []string
	// execute applies the command. result is nil if the verdict says it all, or if it is not worth keeping.
	execute func(tx *db.Tx, body []byte) (_ Outcome, _ verdict, result []byte)
}

func byCode(list ...*receipt) (all [256]*receipt) {
	for _, r := range list {
		all[r.code] = r
	}
	return all
}

// answering is a call whose result is an A.
type answering[A any] interface {
	Name() string
	Decode([]byte) (A, error)
}

// answers declares a receipt. answer reports false for a result that is too large to encode while the log waits.
func answers[Q, R, A any](c Command[Q, R], answer func(Q, R) (A, bool), methods ...answering[A]) *receipt {
	rc := &receipt{code: c.code}
	for _, m := range methods {
		rc.methods = append(rc.methods, m.Name())
	}
	rc.execute = func(tx *db.Tx, body []byte) (Outcome, verdict, []byte) {
		var r R
		q, err := c.decode(tx, body)
		if err == nil {
			err = tx.Try(func() (err error) {
				r, err = c.apply(tx, q)
				return err
			})
		}
		if err != nil {
			return Outcome{refusal: err}, seeReply, nil
		}
		a, keep := answer(q, r)
		if v := verdictOf(a); v != seeReply || !keep {
			return Outcome{value: r}, v, nil
		}
		result, _ := codec.Encode(new(a)) // without it, the reply counts as lost
		return Outcome{value: r}, seeReply, result
	}
	return rc
}

func verdictOf[A any](answer A) verdict {
	switch a := any(answer).(type) {
	case rpc.None:
		return saidNothing
	case bool:
		if a {
			return saidTrue
		}
		return saidFalse
	}
	return seeReply
}

func itsResult[Q, R any](_ Q, r R) (R, bool) { return r, true }

func fromArgument[R, Q, A any](pick func(Q) A) func(Q, R) (A, bool) {
	return func(q Q, _ R) (A, bool) { return pick(q), true }
}

func always[Q, R, A any](_ Command[Q, R], a A) func(Q, R) (A, bool) {
	return func(Q, R) (A, bool) { return a, true }
}

// txnResult holds all that the operations gave. What the token may not read is left out when it is recalled.
func txnResult(_ []model.TxnOp, r model.TxnResponse) (model.TxnResponse, bool) {
	size := len(r.Results) * replyOverhead
	for _, result := range r.Results {
		if result.KV != nil {
			size += len(result.KV.Key) + len(result.KV.Value)
		}
	}
	return r, size <= maxReply
}
