"""The API of NVIDIA's apex, written afresh on native torch (1.10 and later).

These files are loaded under the name ``apex``, so that specs and pickles carry apex's names.
They import each other relatively, and the rest of ddp_compat absolutely. Modules that scripts
import by path keep the names that they have in apex.
"""

import torch

from . import amp, fp16_utils, multi_tensor_apply, normalization, optimizers

__all__ = ["amp", "fp16_utils", "multi_tensor_apply", "normalization", "optimizers"]

if torch.distributed.is_available():
    from . import parallel

    __all__ += ["parallel"]
