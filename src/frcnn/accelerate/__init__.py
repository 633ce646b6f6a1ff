"""Devices, precision, folding, graphs, compilation and processes, each with its fallback."""
