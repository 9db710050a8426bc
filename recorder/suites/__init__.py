"""The built-in suites. Each is a module or a package here with a `cases` function."""

BUILT_IN = ("core", "random", "opinfo", "edges", "large", "soak")
