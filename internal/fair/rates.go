package fair

import (
	"math"

	"golang.org/x/time/rate"
)

// Rates is limits.request_limits. A config.RequestLimits converts to it.
type Rates struct {
	// Mode is "enforcing", "permissive" (only report), or anything else for no limit.
	Mode string
	// ReadRate and WriteRate are requests a second. Zero or less means no limit.
	ReadRate  float64
	WriteRate float64
}

// Limiter counts requests against Rates. A nil Limiter allows all.
type Limiter struct {
	Rates
	read, write *rate.Limiter
}

// With returns a Limiter for r, which is l itself if that has the same rates. Each allows a burst of one second's worth.
func (l *Limiter) With(r Rates) *Limiter {
	if l != nil && l.Rates == r {
		return l
	}
	limiter := func(perSecond float64) *rate.Limiter {
		if perSecond <= 0 || (r.Mode != "enforcing" && r.Mode != "permissive") {
			return nil
		}
		return rate.NewLimiter(rate.Limit(perSecond), int(min(math.Ceil(perSecond), math.MaxInt32)))
	}
	return &Limiter{r, limiter(r.ReadRate), limiter(r.WriteRate)}
}

// Over counts a request, and returns the config key of the limit that it is past, or "".
func (l *Limiter) Over(write bool) (key string) {
	switch {
	case l == nil:
	case write && l.write != nil && !l.write.Allow():
		return "limits.request_limits.write_rate"
	case !write && l.read != nil && !l.read.Allow():
		return "limits.request_limits.read_rate"
	}
	return ""
}
