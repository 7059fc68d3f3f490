"""The run folder: writing to it, and reading back what a run did."""
