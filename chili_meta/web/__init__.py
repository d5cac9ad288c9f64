"""The page for the field: its HTTP API, and the store of its photos and labels."""
