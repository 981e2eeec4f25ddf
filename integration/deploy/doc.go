// Package deploy tests what is in deploy, the Dockerfile and the Vagrantfile. Tests that need
// a program besides Go, or root, have the tag outside.
package deploy
