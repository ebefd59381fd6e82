"""One run: settings in, scores and files out."""
