"""Running and scoring a trained detector."""
