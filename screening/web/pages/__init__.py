"""The server-rendered pages, a module for each."""
