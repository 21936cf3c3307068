"""The patch engine. Nothing here needs torch in order to load.

Every Python process under the runner loads this package and the patch declarations, so both
put off each import, ``typing`` included, until it is needed.
"""
