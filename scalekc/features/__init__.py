"""Feature maps. Each can average out some of its variables."""
