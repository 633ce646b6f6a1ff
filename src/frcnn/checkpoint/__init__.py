"""The model file and its description."""
