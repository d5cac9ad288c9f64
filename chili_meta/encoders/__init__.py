"""Pixels to embeddings, in plain torch."""
