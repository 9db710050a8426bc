"""Turns torch calls into stored calls. Installed as `golden_recorder`."""
