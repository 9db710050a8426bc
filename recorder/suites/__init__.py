"""The built-in suites. Each is a module here with a `cases` function."""

BUILT_IN = ("core", "random", "opinfo", "large", "soak")
