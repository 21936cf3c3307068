"""Patches that repair an installed apex, or put the stand-in in its place."""
