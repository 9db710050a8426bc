"""This folder goes on the path of a recorded program, so that Python imports its `sitecustomize`."""
