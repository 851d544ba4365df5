"""The worklist and the REST API."""
