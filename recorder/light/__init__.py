"""Keeps sketches of a program's calls and modules, in place of their tensors."""
