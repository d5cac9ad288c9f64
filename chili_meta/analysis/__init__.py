"""Arrays in, values or figures out."""
