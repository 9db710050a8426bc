"""What a call should give: in float64, or by a user's reference function."""
