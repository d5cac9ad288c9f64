"""What a run logs, draws and saves as it goes."""
