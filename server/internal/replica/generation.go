package replica

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/server/internal/raftstore"
)

const generationLength = 8

// NewGeneration marks a stopped server as the start of a new generation of its cluster. The file holds the cluster ID
// too, so that one left by an adoption that failed says nothing about any other cluster.
func NewGeneration(dir *datadir.Dir, clusterID string) error {
	return dir.WriteFile(raftstore.GenerationFile, []byte(gossip.WithGeneration(clusterID, rand.Text()[:generationLength])))
}

func readGeneration(dir *datadir.Dir) (string, error) {
	data, err := dir.ReadFile(raftstore.GenerationFile)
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
	return "", &raftstore.DamageError{File: dir.Join(raftstore.GenerationFile), RaftDir: dir.Join(datadir.RaftDir), Cause: err}
}

// withGeneration adds the generation, if it is that cluster's, to a cluster ID.
func withGeneration(clusterID, generation string) string {
	if gossip.ClusterID(generation) == clusterID {
		return generation
	}
	return clusterID
}

func (l *life) clusterName(clusterID string) string {
	return withGeneration(clusterID, *l.generation.Load())
}

func (l *life) setGeneration(cluster string) (err error) {
	if cluster == gossip.ClusterID(cluster) {
		err = l.dir.Remove(raftstore.GenerationFile)
	} else {
		err = l.dir.WriteFile(raftstore.GenerationFile, []byte(cluster))
	}
	if err == nil {
		l.generation.Store(&cluster)
	}
	return err
}
