"""apex's documented refusal of wrapped models, and a cast for O2 and O3 that any CPU can run."""

import contextlib

from torch import nn


def initialize(models, optimizers=None, enabled=True, opt_level="O1", **options):
    for model in (models if isinstance(models, list) else [models]) if enabled else []:
        if isinstance(model, (nn.parallel.DistributedDataParallel, nn.DataParallel)):
            raise RuntimeError(f"amp.initialize was given a {type(model).__name__}.")
        if opt_level not in ("O0", "O1", "O2", "O3"):
            raise RuntimeError("opt_level is not one of O0 to O3.")
        if opt_level in ("O2", "O3"):
            model.half().float()
    return models if optimizers is None else (models, optimizers)


@contextlib.contextmanager
def scale_loss(loss, optimizers):
    yield loss
