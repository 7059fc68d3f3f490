"""Carrying a recipe out: its stages in turn, each on the workers that it needs."""
