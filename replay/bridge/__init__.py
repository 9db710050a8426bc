"""Records to live torch, and back."""
