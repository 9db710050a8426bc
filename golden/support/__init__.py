"""Small tools that know nothing of recordings."""
