// Package sim is the simulation: real replicas, with their request pipeline, on a disk and a network in memory and
// in virtual time. It has only tests. docs/testing.md says what they check and how to run more seeds.
//
// A seed fixes the faults and their timing. Raft's timers and the order of goroutines are not under its control,
// so a schedule that failed once may have to be run many times to fail again.
package sim
