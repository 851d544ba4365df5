import logging

import pytest


@pytest.fixture(autouse=True)
def untraced_export(monkeypatch):
    """pytest gives its handlers to loggers that do not propagate, and torch then traces every step of an export."""
    trace = logging.getLogger("torch.__trace")
    monkeypatch.setattr(trace, "propagate", True)
    monkeypatch.setattr(trace, "handlers", [])
