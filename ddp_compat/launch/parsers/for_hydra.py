"""Sets each ``local_rank`` in a hydra configuration.

hydra reads its command line with argparse, where the launcher's flag is left out.
"""

import functools
import operator
import sys
from typing import Any, Iterator, List, Tuple

from ...core.arguments import Call, with_parameters
from ...core.ledger import Ledger
from . import command_line
from .flag import Option, missing_value

_KEY = "local_rank"
_FIX = "To fix the configuration, use local_rank: ${oc.decode:${oc.env:LOCAL_RANK,'-1'}}"


def apply(_: Any, ledger: Ledger) -> None:
    """Wrap the method that composes a configuration, for a run and for each job of a sweep."""

    @with_parameters
    def load(original: Call, self: Any, config_name: Any, overrides: Any, **options: Any) -> Any:
        config = original(self, config_name, overrides, **options)
        with ledger.contained():
            # hydra.compose, which takes the script's own overrides, passes from_shell=False.
            if options.get("from_shell", True) or command_line.is_source_of(overrides):
                _fill_in(config, overrides)
        return config

    loading = sys.modules.get("hydra._internal.config_loader_impl")
    if loading is not None:
        ledger.wrap(loading.ConfigLoaderImpl, "load_configuration", load)


def _fill_in(config: Any, overrides: List[str]) -> None:
    omegaconf = sys.modules["omegaconf"]
    written = omegaconf.OmegaConf.to_container(config, resolve=False)
    overridden = {override.partition("=")[0].lstrip("+") for override in overrides}
    for path, default in _declarations(written, ()):
        given = ".".join([*map(str, path), _KEY]) in overridden or "${" in str(default)
        value = missing_value(Option(_KEY, default, default == "???", given, _FIX))
        if value is not None:
            section = functools.reduce(operator.getitem, path, config)
            with omegaconf.read_write(section):
                section[_KEY] = int(value)


def _declarations(section: Any, path: Tuple[Any, ...]) -> Iterator[Tuple[Tuple[Any, ...], Any]]:
    """Yield the path of each section that has the key, and the key's value there."""
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _declarations(value, (*path, key))
        elif key == _KEY:
            yield path, value
