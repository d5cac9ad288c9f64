"""Labelled embeddings to class scores, in plain torch."""
