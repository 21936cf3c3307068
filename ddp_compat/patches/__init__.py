"""One file for each patch. A file here that defines ``PATCH`` is all that a new one needs."""
