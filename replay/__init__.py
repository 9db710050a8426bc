"""Turns stored calls into outcomes. Installed as `golden_replay`."""
