"""Prefix trees: each token that sequences share is computed once."""
