"""Text about one recording, for `show`, `record` and `accept`."""
