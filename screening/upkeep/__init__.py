"""Keep a site going for years: retention, erasure, backup and restore."""
