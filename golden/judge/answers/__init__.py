"""Ops that have more than one right answer."""
