"""A launcher of apex's kernels that says that it has none, so scripts take their plain path."""

from typing import Any


class MultiTensorApply:
    """Behaves as it does in an apex that was installed without its extensions."""

    available = False
    import_err = ModuleNotFoundError("No module named 'amp_C'", name="amp_C")

    def __init__(self, chunk_size: int) -> None:
        self.chunk_size = chunk_size

    def check_avail(self) -> None:
        """Raise, because there are no kernels."""
        raise RuntimeError(
            "The apex stand-in has no multi-tensor kernels. Test multi_tensor_applier.available,"
            " and use torch's own operations where it is false."
        )

    def __call__(self, op: Any, noop_flag_buffer: Any, tensor_lists: Any, *args: Any) -> None:
        self.check_avail()


multi_tensor_applier = MultiTensorApply(2**16)
