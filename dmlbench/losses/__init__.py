"""Metric learning losses, by name. Importing this package does not import torch."""

from dmlbench.losses.registry import REGISTRY, Entry, create

__all__ = ["REGISTRY", "Entry", "create"]
