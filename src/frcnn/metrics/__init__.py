"""Average precision and proposal recall."""
