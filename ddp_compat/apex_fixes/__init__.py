"""What the patches do to an installed apex, and how the stand-in takes its place."""
