"""Explaining a hang in training, through the store and never through a collective."""
