"""Runs stored calls. Installed as `golden_replay`."""
