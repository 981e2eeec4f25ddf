package checks

import (
	"cmp"
	"fmt"
	"strings"

	"example.com/muster/internal/model"
)

// defaultOutputMaxSize is the default of check_output_max_size.
const defaultOutputMaxSize = 4096

// OutputLimit returns how many bytes of the check's output are kept.
func (o Options) OutputLimit(def *model.CheckDefinition) int {
	limit := cmp.Or(o.OutputMaxSize, defaultOutputMaxSize)
	return min(limit, cmp.Or(def.OutputMaxSize, limit))
}

// Clip returns the first limit bytes of output as valid UTF-8, followed by a
// note if there were more.
func Clip(output string, limit int) string {
	return clipped(output[:min(limit, len(output))], int64(len(output)))
}

func clipped(head string, total int64) string {
	text := strings.ToValidUTF8(head, "?")
	if total > int64(len(head)) {
		return fmt.Sprintf("%s ... (captured %d of %d bytes)", text, len(head), total)
	}
	return text
}

// headBuffer keeps the start of a stream and counts the rest.
type headBuffer struct {
	limit int
	head  []byte
	total int64
}

func (b *headBuffer) Write(p []byte) (int, error) {
	b.head = append(b.head, p[:min(len(p), b.limit-len(b.head))]...)
	b.total += int64(len(p))
	return len(p), nil
}

func (b *headBuffer) String() string { return clipped(string(b.head), b.total) }
