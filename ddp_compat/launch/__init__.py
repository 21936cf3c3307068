"""Patches for the start of a job: the local rank, clusters, the rendezvous, children."""
