"""The quality model: its network, its synthetic samples and its limits."""
