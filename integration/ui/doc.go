// Package ui tests what operators look at with outside programs: the web UI in Chromium and Firefox, and the alert rules in promtool.
// Set MUSTER_SCREENSHOTS to a directory to keep pictures of the pages.
package ui
