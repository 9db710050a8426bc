"""What each random op promises about its draws."""
