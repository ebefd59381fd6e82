"""Datasets as manifests of (path, label, split), their images, and the batches drawn from them."""
