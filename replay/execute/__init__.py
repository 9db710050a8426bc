"""Makes one stored call, forward and backward."""
