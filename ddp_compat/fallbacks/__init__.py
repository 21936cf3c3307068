"""These patches stand in for what a script expects and this machine or release lacks."""
