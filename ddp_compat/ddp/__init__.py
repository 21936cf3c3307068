"""Follows live DistributedDataParallel wrappers, and repairs them.

Events flow one way: the taps tell a ``TrackedDDP``, which asks its parts and decides.

One rule governs it all. A collective is issued only where every rank is known to be: at the end
of a backward pass that DDP reduced, or after all ranks have met in the store.
"""
