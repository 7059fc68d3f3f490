"""Measure how a trained model behaves."""
