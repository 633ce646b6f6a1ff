"""A reader for each annotation format, and beside each of the seven main ones a writer."""
