"""Backbones, and the head that turns their features into an embedding."""
