"""Each module here fits the launcher's local rank to one argument parser."""
