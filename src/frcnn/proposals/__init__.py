"""Region proposals that do not come from a network."""
