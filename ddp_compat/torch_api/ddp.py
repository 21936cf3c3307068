"""The inside of DistributedDataParallel."""

import contextlib
from typing import Any, Dict, Iterable, Iterator, List, NamedTuple, Optional, Tuple

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..core import versions
from ..core.arguments import by_name
from ..core.ledger import Ledger
from . import autograd, groups

Named = List[Tuple[str, Tensor]]

ARMING_METHOD = "prepare_for_backward"  # of the reducer: it acts on the next backward pass
COMM_HOOK_METHODS = ("register_comm_hook", "_register_comm_hook", "_register_builtin_comm_hook")
_AVERAGING_HOOKS = ("default_hooks", "powerSGD_hook", "quantization_hooks")

# Takes a reducer, is exact and communicates nothing. None before torch 2.1.
raise_unless_complete: Any = getattr(
    getattr(torch.distributed, "Reducer", None), "_check_reducer_finalized", None
)


class CommHook(NamedTuple):
    """A call that registered a communication hook, kept because the reducer does not tell."""

    method: str
    args: Tuple[Any, ...]
    kwargs: Dict[str, Any]

    def _state_and_function(self) -> Tuple[Any, Any]:
        given = dict(zip(("state", "hook"), self.args), **self.kwargs)
        return (given["state"], given["hook"]) if "hook" in given else (None, None)

    def has_state(self) -> bool:
        """State, such as PowerSGD's, may be kept by bucket."""
        state = self._state_and_function()[0]
        return state is not None and not isinstance(state, torch.distributed.ProcessGroup)

    def averages(self) -> bool:
        """Whether it is known to leave every rank with the same gradients."""
        state, function = self._state_and_function()
        if function is None:
            return True
        source = getattr(state if self.has_state() else function, "__module__", "")
        return source.startswith("torch.") and source.rpartition(".")[2] in _AVERAGING_HOOKS


def recorded_comm_hook(wrapper: Any) -> Optional[CommHook]:
    """From the wrapper's own record, which recent releases keep."""
    for function, state in vars(wrapper).get("_comm_hooks", ()):
        return CommHook("register_comm_hook", (state, function), {})
    return None


def group_to_wrap_for(constructor: Any, args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
    """The group that these arguments name. None if torch is about to refuse them."""
    given = by_name(constructor, args, kwargs)
    if given is None:
        return None
    try:
        if given.get("device_mesh") is not None:
            return given["device_mesh"].get_group(mesh_dim=0)
        group = given.get("process_group")
        group = groups.default_group() if group is None else group
    except (TypeError, ValueError, RuntimeError, AssertionError):
        return None
    return group if hasattr(group, "allreduce") else None


def listens_on_accumulators(wrapper: Any) -> bool:
    """Otherwise the wrapper hooks its parameters in a way of its own, which outlives a cast."""
    options = vars(wrapper)
    own_way = options.get("mixed_precision") or options.get("_use_python_reducer")
    return "reducer" in options and not own_way


def has_static_graph(wrapper: Any) -> bool:
    return bool(vars(wrapper).get("static_graph"))


def allows_unused(wrapper: Any) -> bool:
    return bool(wrapper.find_unused_parameters) or has_static_graph(wrapper)


def gradients_are_views(wrapper: Any) -> bool:
    return bool(vars(wrapper).get("gradient_as_bucket_view"))


def forward_communicates(wrapper: Any) -> bool:
    """Whether the next forward pass broadcasts buffers, and so needs every rank anyway."""
    due = wrapper.broadcast_buffers and getattr(wrapper, "require_forward_param_sync", True)
    return bool(due and named_buffers(wrapper))


def wrap_broadcast_buffers(wrapper: Any, options: Dict[str, Any]) -> bool:
    """Whether the constructor, given these keywords, sent rank 0's buffers."""
    honoured = versions.torch_at_least(versions.WRAP_HONOURS_BROADCAST_BUFFERS)
    if not honoured or options.get("forward_sync_buffers") is not None:
        return True
    return bool(wrapper.broadcast_buffers)


def _not_ignored(wrapper: Any, tensors: Iterable[Tuple[str, Tensor]]) -> Named:
    ignored = vars(wrapper).get("parameters_to_ignore", ())
    return [(name, tensor) for name, tensor in tensors if name not in ignored]


def named_parameters(wrapper: Any) -> Named:
    return _not_ignored(wrapper, wrapper.module.named_parameters())


def named_buffers(wrapper: Any) -> Named:
    return _not_ignored(wrapper, wrapper.module.named_buffers())


@contextlib.contextmanager
def ignoring_buffers(module: Any) -> Iterator[None]:
    """A wrapper made in this block never sends the module's buffers."""
    attribute = "_ddp_params_and_buffers_to_ignore"
    buffers = [name for name, _ in module.named_buffers()]
    ledger = Ledger()
    ledger.set(module, attribute, [*getattr(module, attribute, ()), *buffers])
    try:
        yield
    finally:
        ledger.undo()


def tensors_in(output: Any) -> List[Tensor]:
    """Those that the wrapper would find."""
    module: Any = torch.nn.parallel.distributed
    return list(module._find_tensors(output))


def arm(wrapper: Any, outputs: List[Tensor]) -> None:
    getattr(wrapper.reducer, ARMING_METHOD)(outputs)


def delayed_parameters(wrapper: Any) -> List[Tensor]:
    """Those of ``delay_all_reduce_named_params``, whose gradients are views of one buffer."""
    return list(vars(wrapper).get("_delay_all_reduce_params", ()))


def restore_delayed_gradients(wrapper: Any) -> None:
    views = vars(wrapper).get("_delay_grad_views", ())
    for parameter, view in zip(delayed_parameters(wrapper), views):
        if parameter.grad is not None and parameter.grad is not view:
            view.copy_(parameter.grad)
            parameter.grad = view


def _fixed_buffer_list(wrapper: Any) -> Optional[List[Tensor]]:
    listed = wrapper.modules_buffers[0] if wrapper.modules_buffers else None
    return listed if isinstance(listed, list) else None


def dtypes_of_sent_buffers(wrapper: Any) -> List[torch.dtype]:
    sent = _fixed_buffer_list(wrapper) or [buffer for _, buffer in named_buffers(wrapper)]
    return [buffer.dtype for buffer in sent]


def refresh_buffer_list(wrapper: Any) -> None:
    """Before torch 1.10 the wrapper goes on broadcasting the tensors that a cast replaced."""
    listed = _fixed_buffer_list(wrapper)
    if listed is not None:
        present = [buffer for _, buffer in named_buffers(wrapper)]
        if [buffer.dtype for buffer in present] == [buffer.dtype for buffer in listed]:
            listed[:] = present


def broadcast_from_rank_0(wrapper: Any, tensors: List[Tensor]) -> None:
    send = getattr(wrapper, "_distributed_broadcast_coalesced", None)
    send = send or wrapper._dist_broadcast_coalesced
    send([tensor.data for tensor in tensors], wrapper.broadcast_bucket_size)


def finish_bucket_layout(wrapper: Any) -> None:
    """Do now, while every rank is here, the broadcast that a new reducer owes its next forward."""
    rebuilt = hasattr(wrapper.reducer, "_rebuild_buckets") and wrapper.reducer._rebuild_buckets()
    if rebuilt and "_has_rebuilt_buckets" in vars(wrapper):
        wrapper._has_rebuilt_buckets = True


def reduction_is_complete(wrapper: Any) -> bool:
    """False between two backward passes that each reach a part of the model.

    Before torch 2.1 the answer comes with a new reducer's broadcast; before 1.7 it is always True.
    """
    try:
        if raise_unless_complete:
            raise_unless_complete(wrapper.reducer)
        else:
            finish_bucket_layout(wrapper)
    except RuntimeError as error:
        if not raise_unless_complete and "finished reduction" not in str(error):
            raise
        return False
    return True


def in_order_of_arrival(wrapper: Any, trained: List[Tensor]) -> List[Tensor]:
    """By the times that the reducer noted for their latest gradients."""
    times = dict(zip(map(id, trained), wrapper.reducer.get_backward_stats()))
    return sorted(trained, key=lambda parameter: times.get(id(parameter), 0))


def replace_reducer(wrapper: Any, trained: List[Tensor], hook: Optional[CommHook]) -> None:
    """Give the wrapper a new reducer for ``trained``, and change nothing else about it.

    Unpickling is torch's own way to build a reducer on an existing wrapper, in every release.
    """
    options = vars(wrapper)
    # The old reducer may outlive this call, and on torch 1.1 its hooks outlive even the reducer.
    autograd.forget_accumulators(trained)
    parameters = [parameter for _, parameter in named_parameters(wrapper)]
    device = parameters[0].device
    fresh = {
        "_module_parameters": parameters,
        "_has_rebuilt_buckets": False,
        "_static_graph_delay_allreduce_enqueued": False,
        "_comm_hooks": [],
        "device": device,
        "device_type": device.type,
        "is_cuda": device.type == "cuda",
    }
    if len(wrapper.device_ids or ()) == 1 and wrapper.device_ids != [device.index]:
        fresh["device_ids"] = None if device.index is None else [device.index]
        fresh["output_device"] = device.index
    state = {name: value for name, value in fresh.items() if name in options}
    state["process_group"] = wrapper.process_group
    options.pop("logger", None)  # it holds the old reducer, and with it a second set of buckets
    del options["reducer"]
    with autograd.requiring_grad(trained), _on_device(device):
        DistributedDataParallel.__setstate__(wrapper, state)
    if hook is not None:
        getattr(DistributedDataParallel, hook.method)(wrapper, *hook.args, **hook.kwargs)
        if options.get("_lazy_init_ran") and hasattr(trained[0], "_in_backward_optimizers"):
            wrapper.reducer._set_optimizer_in_backward()


def _on_device(device: torch.device) -> Any:
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.ExitStack()
