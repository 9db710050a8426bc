"""Writes a script that shows one case with only torch and NumPy."""
