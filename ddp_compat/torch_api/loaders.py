"""These functions know the inside of ``DataLoader``."""

from typing import Any

from torch.utils.data import dataloader


def iterator_class() -> Any:
    """Return the class whose ``__next__`` hands out every loader's batches."""
    return vars(dataloader).get("_BaseDataLoaderIter") or vars(dataloader)["_DataLoaderIter"]


def sampler_with_epoch(loader: Any) -> Any:
    """Return the sampler that shuffles by ``set_epoch``, or None if the loader has none."""
    batches = loader.batch_sampler
    for sampler in (batches, getattr(batches, "sampler", None), loader.sampler):
        if hasattr(sampler, "set_epoch") and isinstance(getattr(sampler, "epoch", None), int):
            return sampler if getattr(sampler, "shuffle", True) else None
    return None
