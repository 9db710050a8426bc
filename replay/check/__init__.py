"""Asks the oracles of `check` what a call should give."""
