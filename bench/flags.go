package main

import (
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func parseCount(text string, most int) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return 0, fmt.Errorf("give a whole number from 1 to %d", most)
	}
	return n, nil
}

func countFlag(fs *flag.FlagSet, p *int, name string, value, most int, usage string) {
	*p = value
	fs.Func(name, fmt.Sprintf("the `number` of %s (default %d)", usage, value), func(text string) (err error) {
		*p, err = parseCount(text, most)
		return err
	})
}

// choose returns the known names that a comma-separated list holds. An empty list chooses all.
func choose(flagName, list string, known []string) ([]string, error) {
	if list == "" {
		return known, nil
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("-%s: %q is not one of %s", flagName, name, strings.Join(known, ","))
		}
	}
	return slices.DeleteFunc(slices.Clone(known), func(name string) bool { return !slices.Contains(names, name) }), nil
}

func sizesFlag(fs *flag.FlagSet, p *[]int, name string, most int, sizes ...int) {
	*p = sizes
	usage := fmt.Sprintf("the `numbers` of %s to try, or nothing to skip them (default %s)", name, strings.ReplaceAll(strings.Trim(fmt.Sprint(sizes), "[]"), " ", ","))
	fs.Func(name, usage, func(list string) error {
		*p = nil
		for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
			n, err := parseCount(text, most)
			if err != nil {
				return err
			}
			*p = append(*p, n)
		}
		return nil
	})
}
