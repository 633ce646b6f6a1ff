"""Devices, compilation and model files."""
