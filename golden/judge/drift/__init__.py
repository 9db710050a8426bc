"""Judges two runs of a program by how much their difference grows across each call."""
