"""Screening files and folders, with no server."""
