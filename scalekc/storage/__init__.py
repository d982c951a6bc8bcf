"""Model files and checkpoints: trees of arrays and plain values, with no pickle."""
