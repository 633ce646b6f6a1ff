"""Everything that hangs off the trainer's loop: logs, best weights, checkpoints and users' own."""
