"""The classes of a data loader's iterators."""

from typing import List

from torch.utils.data import dataloader


def classes() -> List[type]:
    """Return those that define ``__next__``."""
    found = [value for name, value in vars(dataloader).items() if name.endswith("DataLoaderIter")]
    return [each for each in found if "__next__" in vars(each)]
