package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/server/internal/raftstore"
)

const (
	// generationFile exists once the cluster has been through a recovery. It holds the cluster ID too,
	// so that one left by an adoption that failed says nothing about any other cluster.
	generationFile   = datadir.RaftDir + "/generation"
	generationLength = 8
)

func newGeneration(clusterID string) string {
	return gossip.WithGeneration(clusterID, rand.Text()[:generationLength])
}

func readGeneration(dir *datadir.Dir) (string, error) {
	data, err := dir.ReadFile(generationFile)
	switch _, generation := gossip.SplitCluster(string(data)); {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("%w; run as the user who owns %s, or give this user all of it", err, dir.Path())
	case err == nil && len(generation) == generationLength:
		return string(data), nil
	case err == nil:
		err = errors.New("it names no generation")
	}
	return "", &raftstore.DamageError{File: dir.Join(generationFile), RaftDir: dir.Join(datadir.RaftDir), Cause: err}
}

// clusterName adds the generation, if there is one, to a cluster ID.
func (s *Server) clusterName(clusterID string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if gossip.ClusterID(s.generation) == clusterID {
		return s.generation
	}
	return clusterID
}

func (s *Server) setGeneration(cluster string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cluster == gossip.ClusterID(cluster) {
		err = s.opts.Dir.Remove(generationFile)
	} else {
		err = s.opts.Dir.WriteFile(generationFile, []byte(cluster))
	}
	if err == nil {
		s.generation = cluster
	}
	return err
}
