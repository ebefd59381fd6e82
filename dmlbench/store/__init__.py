"""Run records on disk, and the table made from them."""
