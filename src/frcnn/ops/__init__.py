"""Batched, fixed-shape operations on boxes. The only code that picks a kernel."""
