"""Tables and plots, made from results.csv alone."""
