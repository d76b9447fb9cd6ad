"""One module a library. Each callable takes a case's settings and returns what its task times."""
