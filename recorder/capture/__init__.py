"""Sees a running program's torch calls, and writes them to a journal."""
