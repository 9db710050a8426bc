"""Recordings on disk: the journal that is written first, and the HDF5 file that it is sealed into."""
