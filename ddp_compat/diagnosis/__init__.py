"""Patches that explain what cannot be repaired: stalls, uncaught errors and legal mistakes."""
