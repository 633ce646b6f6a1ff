"""Quantising the dense layers to eight bits, and measuring what that does."""
