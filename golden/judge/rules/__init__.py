"""Users' exceptions to the verdicts."""
