"""Ensemble members, and the single graph that serves them."""

from training.networks.backbone import Backbone

__all__ = ["Backbone"]
