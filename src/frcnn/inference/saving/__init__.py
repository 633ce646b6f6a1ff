"""What `detect` writes: tables, label files, pictures and videos."""
