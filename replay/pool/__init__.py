"""Worker processes, and their parent, which imports no torch."""
