"""Checks that warn of mistakes that are legal, and so may be meant. They change nothing."""
