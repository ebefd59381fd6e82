"""The regression gate: a folder's scores and timings against a reference's."""
