//go:build !linux

package hostapi

import "errors"

func (*report) addSystem() []error {
	return []error{errors.New("memory, disk and kernel details are collected only on Linux")}
}
