"""Labelled datasets: reading, checking, augmenting and batching."""
