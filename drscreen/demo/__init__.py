"""`drscreen demo`: the real service, between a small sender and a small PACS."""
