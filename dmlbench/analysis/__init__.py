"""Statistics, the regression gate, plots and reports, from stored results and without torch."""
