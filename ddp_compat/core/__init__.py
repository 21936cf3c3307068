"""The patch engine. Nothing here needs torch in order to load.

Every Python process under the runner loads the engine and the table of patches, so those put off
each import, ``typing`` included, until it is needed. That is what their ``TYPE_CHECKING`` is for.
"""
