"""Tables, plots and one self-contained page, from a folder's results."""
