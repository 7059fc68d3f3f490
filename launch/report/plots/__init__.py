"""A run's figures as pictures."""
