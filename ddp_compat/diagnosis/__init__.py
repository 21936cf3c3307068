"""These patches explain what cannot be repaired: stalls, uncaught errors and legal mistakes."""
