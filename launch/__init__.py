"""The outside world: the command line, recipes, the run folder, Ray and W&B."""
