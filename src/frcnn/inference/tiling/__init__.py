"""Detection in images too large to see at once."""
