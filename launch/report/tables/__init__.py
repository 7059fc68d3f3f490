"""A run's figures as tables of words."""
