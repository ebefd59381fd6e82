"""Embeddings and labels that other code has saved."""
