"""Makes recordings, from programs and from suites. Installed as `golden_recorder`."""
