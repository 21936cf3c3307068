"""The ``*_multigpu`` collectives, in which each process has a list of tensors.

With one tensor each is today's collective. With more it works on the first one's device, and has
finished when it returns, even with ``async_op``.
"""

import functools
from typing import Any, Dict, List, Sequence

import torch
import torch.distributed as dist

_SUM = dist.ReduceOp.SUM
_COMBINE: Dict[str, Any] = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def _combined(tensors: Sequence[Any], op: Any) -> Any:
    name = next(name for name in _COMBINE if op == getattr(dist.ReduceOp, name))
    total = functools.reduce(
        _COMBINE[name], [each.detach().to(tensors[0].device) for each in tensors]
    )
    return total / len(tensors) if name == "AVG" else total


def _finish(work: Any, targets: Sequence[Any], results: Sequence[Any], async_op: bool) -> Any:
    if work is None:  # this rank is not in the group
        return None
    work.wait()
    for target, result in zip(targets, results):
        target.detach().copy_(result)
    return work if async_op else None


def all_reduce(
    tensor_list: List[Any], op: Any = _SUM, group: Any = None, async_op: bool = False
) -> Any:
    """Give every tensor the reduction of all."""
    if len(tensor_list) == 1:
        return dist.all_reduce(tensor_list[0], op, group, async_op)
    total = _combined(tensor_list, op)
    work = dist.all_reduce(total, op, group, True)
    return _finish(work, tensor_list, [total] * len(tensor_list), async_op)


def broadcast(
    tensor_list: List[Any], src: int, group: Any = None, async_op: bool = False, src_tensor: int = 0
) -> Any:
    """Give every tensor the value of tensor ``src_tensor`` of rank ``src``."""
    if len(tensor_list) == 1:
        return dist.broadcast(tensor_list[0], src, group, async_op)
    value = tensor_list[src_tensor].detach().to(tensor_list[0].device, copy=True)
    work = dist.broadcast(value, src, group, True)
    return _finish(work, tensor_list, [value] * len(tensor_list), async_op)


def reduce(
    tensor_list: List[Any],
    dst: int,
    op: Any = _SUM,
    group: Any = None,
    async_op: bool = False,
    dst_tensor: int = 0,
) -> Any:
    """Give tensor ``dst_tensor`` of rank ``dst`` the reduction of all."""
    if len(tensor_list) == 1:
        return dist.reduce(tensor_list[0], dst, op, group, async_op)
    total = _combined(tensor_list, op)
    targets = [tensor_list[dst_tensor]] if dist.get_rank() == dst else []
    return _finish(dist.reduce(total, dst, op, group, True), targets, [total], async_op)


def all_gather(
    output_tensor_lists: List[List[Any]],
    input_tensor_list: List[Any],
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """Fill each output list with all the inputs, ordered by rank and then by place in the list."""
    if len(input_tensor_list) == 1:
        return dist.all_gather(output_tensor_lists[0], input_tensor_list[0], group, async_op)
    mine = torch.stack(
        [each.detach().to(input_tensor_list[0].device) for each in input_tensor_list]
    )
    gathered = [torch.empty_like(mine) for _ in range(dist.get_world_size(group))]
    work = dist.all_gather(gathered, mine, group, True)
    results = [each for stack in gathered for each in stack] * len(output_tensor_lists)
    targets = [each for outputs in output_tensor_lists for each in outputs]
    return _finish(work, targets, results, async_op)


def reduce_scatter(
    output_tensor_list: List[Any],
    input_tensor_lists: List[List[Any]],
    op: Any = _SUM,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """Reduce all the input lists, and deal the results out by rank and then by place."""
    if len(output_tensor_list) == 1:
        return dist.reduce_scatter(
            output_tensor_list[0], input_tensor_lists[0], op, group, async_op
        )
    total = _combined([torch.stack(inputs) for inputs in input_tensor_lists], op)
    work = dist.all_reduce(total, op, group, True)
    first = dist.get_rank(group) * len(output_tensor_list)
    return _finish(work, output_tensor_list, list(total[first:]), async_op)
