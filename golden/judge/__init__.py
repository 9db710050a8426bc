"""Turns two recordings into verdicts, with NumPy alone."""
