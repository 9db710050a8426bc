"""Draws from a random call, checks its exact rules and makes its fingerprint."""
