"""Live DistributedDataParallel wrappers: tracking, repair and the check-in between ranks.

One rule governs it all. A collective is issued only where every rank is known to be: at the end
of a backward pass that DDP reduced, or after all have met in the store.
"""
