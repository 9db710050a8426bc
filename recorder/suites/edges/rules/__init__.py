"""The ways to vary one call. Each rule makes new calls from it, and the design chooses which op gets which."""
