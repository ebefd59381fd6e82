"""Each plot is a function that draws on an empty figure."""
