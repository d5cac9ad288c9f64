"""What a folder of photos holds, and how it could mislead."""
