"""Starts a program with capture on, and publishes what it leaves."""
