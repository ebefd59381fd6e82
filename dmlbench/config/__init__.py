"""Typed, frozen settings, and the suite files that hold them."""
