"""Retrieval and clustering scores: pure functions of embeddings and labels."""

from dmlbench.metrics.geometry import mean_distance
from dmlbench.metrics.scores import evaluate, evaluate_with_classes

__all__ = ["evaluate", "evaluate_with_classes", "mean_distance"]
