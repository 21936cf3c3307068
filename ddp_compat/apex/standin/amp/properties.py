"""The four optimisation levels, and the keywords that override them."""

from typing import Any, Dict, List, Optional, Union

import torch

_LEVELS: Dict[str, Dict[str, Any]] = {
    "O0": {"cast_model_type": torch.float32, "master_weights": False},
    "O1": {"patch_torch_functions": True, "loss_scale": "dynamic"},
    "O2": {
        "cast_model_type": torch.float16,
        "keep_batchnorm_fp32": True,
        "master_weights": True,
        "loss_scale": "dynamic",
    },
    "O3": {"cast_model_type": torch.float16, "keep_batchnorm_fp32": False, "master_weights": False},
}


class Properties:
    """The settings in force, as ``_amp_state.opt_properties`` shows them."""

    def __init__(self) -> None:
        self.enabled = False
        self.opt_level: Optional[str] = None
        self.cast_model_type: Optional[torch.dtype] = None
        self.patch_torch_functions = False
        self.keep_batchnorm_fp32: Optional[bool] = None
        self.master_weights: Optional[bool] = None
        self.loss_scale: Union[str, float] = 1.0

    @property
    def options(self) -> Dict[str, Any]:
        """Return the settings by name."""
        return vars(self)


def properties_for(opt_level: str, **overrides: Any) -> Properties:
    """Return a level's settings, with each override that is not None, which may be text."""
    level = str(opt_level).strip().upper()
    if level not in _LEVELS:
        raise RuntimeError(
            f"opt_level is {opt_level!r}, but must be O0, O1, O2 or O3, with the letter O."
        )
    given = {name: value for name, value in overrides.items() if value is not None}
    if "loss_scale" in given:
        text = str(given["loss_scale"]).strip().lower()
        given["loss_scale"] = text if text == "dynamic" else float(given["loss_scale"])
    if "keep_batchnorm_fp32" in given:
        text = str(given["keep_batchnorm_fp32"]).strip().lower()
        if text not in ("true", "false"):
            raise AssertionError(f"keep_batchnorm_fp32 must be True, False or None, not {text!r}.")
        given["keep_batchnorm_fp32"] = text == "true"
    _refuse_contradictions(level, given)
    properties = Properties()
    properties.options.update(_LEVELS[level], enabled=True, opt_level=level, **given)
    return properties


def _refuse_contradictions(level: str, given: Dict[str, Any]) -> None:
    if level != "O1":
        if given.get("patch_torch_functions"):
            raise RuntimeError("patch_torch_functions=True is only for opt_level='O1'.")
        return
    refused: List[str] = [
        name for name in ("keep_batchnorm_fp32", "master_weights") if name in given
    ]
    if given.get("cast_model_type", False) not in (False, torch.float32):
        refused.append("cast_model_type")
    if refused:
        raise RuntimeError(f"O1 keeps the weights in float32, so {refused[0]} must be None.")
