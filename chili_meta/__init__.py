"""Few-shot plant disease recognition from a few hundred leaf photos."""
