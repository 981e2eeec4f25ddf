package telemetry

import "math"

// quantiles are those that Consul reports.
var quantiles = [...]float64{0.5, 0.9, 0.99}

const (
	// A bin is named by a float's exponent and the top two bits of its mantissa, so there are four to an octave.
	binShift = 52 - 2
	// The bins run from 2^-12 to 2^28.
	firstBin = (1023 - 12) << 2
	bins     = 40 << 2
)

// sketch counts values in logarithmic bins, which gives their quantiles to within 12.5 %.
type sketch [bins]uint32

func (s *sketch) add(v float64) {
	bin := 0
	if v > 0 {
		bin = int(math.Float64bits(v)>>binShift) - firstBin
	}
	s[min(max(bin, 0), bins-1)]++
}

// quantile is NaN if the sketches are empty.
func quantile(s *[2]sketch, q float64) float64 {
	var total, below float64
	for bin := range bins {
		total += float64(s[0][bin]) + float64(s[1][bin])
	}
	for bin := 0; bin < bins && total > 0; bin++ {
		switch below += float64(s[0][bin]) + float64(s[1][bin]); {
		case below < q*total:
		case bin == 0:
			return 0
		default:
			return math.Float64frombits(uint64(bin+firstBin)<<binShift | 1<<(binShift-1))
		}
	}
	return math.NaN()
}
