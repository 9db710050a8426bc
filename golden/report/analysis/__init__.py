"""What a report adds to the verdicts by reading the recordings again."""
