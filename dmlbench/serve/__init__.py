"""Object retrieval with stored runs: a web API, and the static page that uses it."""
