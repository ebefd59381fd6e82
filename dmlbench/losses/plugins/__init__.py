"""Losses from a user's own code: finding it, importing exactly what was hashed, and building the loss."""
