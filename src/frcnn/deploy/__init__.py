"""Exported files and the server."""
