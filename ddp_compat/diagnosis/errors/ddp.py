"""UNWRITTEN."""

ROWS = ()
