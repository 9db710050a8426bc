"""The pytest plugin, past its options."""
