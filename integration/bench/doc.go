// Package bench checks that the benchmark command works, at tiny sizes. Its tests need the build tag outside.
package bench
