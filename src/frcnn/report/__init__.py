"""Offline pages and picture sheets."""
