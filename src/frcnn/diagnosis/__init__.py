"""What `frcnn doctor` finds out: the machine, and which routes work on it."""
