"""Set ``local_rank`` at the top of a hydra configuration.

hydra reads its command line with argparse, where the launcher's flag is left out.
"""

import sys
from typing import Any, List

from ...core.arguments import Args, Call, Kwargs, by_name
from ...core.ledger import Ledger
from .flag import Option, missing_value

_KEY = "local_rank"
_FIX = "To fix the configuration, use local_rank: ${oc.decode:${oc.env:LOCAL_RANK,'-1'}}"


def apply(_: Any, ledger: Ledger) -> None:
    """Wrap the method that composes a configuration, for a run and for each job of a sweep."""

    def around(load: Call, args: Args, kwargs: Kwargs) -> Any:
        config = load(*args, **kwargs)
        with ledger.contained():
            _fill_in(config, (by_name(load, args, kwargs) or {}).get("overrides") or [])
        return config

    loading = sys.modules.get("hydra._internal.config_loader_impl")
    if loading is not None:
        ledger.wrap(loading.ConfigLoaderImpl, "load_configuration", around)


def _fill_in(config: Any, overrides: List[str]) -> None:
    omegaconf = sys.modules["omegaconf"]
    written = omegaconf.OmegaConf.to_container(config, resolve=False)
    if _KEY not in written:
        return
    default = written[_KEY]
    given = any(override.partition("=")[0].lstrip("+") == _KEY for override in overrides)
    value = missing_value(
        Option(_KEY, default, default == "???", given or "${" in str(default), _FIX)
    )
    if value is not None:
        with omegaconf.read_write(config):
            config[_KEY] = int(value)
