"""In a world of one, a collective leaves its tensor alone or copies it to the output."""

from typing import Any, Callable, Dict, Optional

import torch

Transfer = Callable[[Any, Any], None]  # it takes the collective's first two arguments


class FinishedWork:
    """What a collective returns with ``async_op=True``."""

    def wait(self, timeout: Any = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def _copy(output: Any, source: Any) -> None:
    """Copy a tensor. Either side may be a list with one tensor for each rank."""
    (output,), (source,) = ([x] if torch.is_tensor(x) else x for x in (output, source))
    output.detach().copy_(source.detach().reshape(output.shape))


def _put(outputs: Any, value: Any) -> None:
    outputs[0] = value


# torch's positional parameters for each collective, and what it does.
_COLLECTIVES: Dict[str, Any] = {
    "barrier": ("group async_op", None),
    "monitored_barrier": ("", None),
    "all_reduce": ("tensor op group async_op", None),
    "all_reduce_coalesced": ("tensors op group async_op", None),
    "reduce": ("tensor dst op group async_op", None),
    "broadcast": ("tensor src group async_op", None),
    "broadcast_object_list": ("", None),
    "all_gather": ("tensor_list tensor group async_op", _copy),
    "all_gather_into_tensor": ("output_tensor input_tensor group async_op", _copy),
    "_all_gather_base": ("output_tensor input_tensor group async_op", _copy),
    "all_gather_object": ("object_list obj", _put),
    "gather": ("tensor gather_list dst group async_op", lambda mine, out: _copy(out, mine)),
    "gather_object": ("obj object_gather_list", lambda mine, out: _put(out, mine)),
    "scatter": ("tensor scatter_list src group async_op", _copy),
    "scatter_object_list": (
        "scatter_object_output_list scatter_object_input_list",
        lambda outputs, inputs: _put(outputs, inputs[0]),
    ),
    "reduce_scatter": ("output input_list op group async_op", _copy),
    "reduce_scatter_tensor": ("output input op group async_op", _copy),
    "_reduce_scatter_base": ("output input op group async_op", _copy),
    "all_to_all": ("output_tensor_list input_tensor_list group async_op", _copy),
    "all_to_all_single": (
        "output input output_split_sizes input_split_sizes group async_op",
        _copy,
    ),
}


def _collective(name: str, parameters: str, transfer: Optional[Transfer]) -> Callable[..., Any]:
    def collective(*args: Any, **kwargs: Any) -> Optional[FinishedWork]:
        given = dict(zip(parameters.split(), args), **kwargs)
        if transfer is not None:
            transfer(*(given[each] for each in parameters.split()[:2]))
        return FinishedWork() if given.get("async_op") else None

    collective.__name__ = collective.__qualname__ = name
    return collective


def by_name() -> Dict[str, Callable[..., Any]]:
    """Return each collective under torch's name for it."""
    return {name: _collective(name, *row) for name, row in _COLLECTIVES.items()}
