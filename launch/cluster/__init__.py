"""Clusters: their files, where a stage's workers go, and SLURM jobs."""
