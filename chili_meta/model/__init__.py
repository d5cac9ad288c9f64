"""The enrolled model and its file. It needs no Lightning, so it starts quickly."""
