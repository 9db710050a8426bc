"""Edits a failing call for as long as it fails in the same way."""
