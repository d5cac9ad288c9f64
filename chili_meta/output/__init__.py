"""Files that are whole or absent, and text that stays text."""
