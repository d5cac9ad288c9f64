"""How the built-in data set is named; apart from its code so that naming it imports nothing."""

DEMO = "@demo"
DEMO_CAMERA = "chili-meta drawn leaf"  # Marks the files as synthetic wherever they are copied.
SYNTHETIC = "SYNTHETIC: drawn leaves, not real photos"
