"""This is the table of legacy-torch. It comes from comparing torch 1.1, 1.7 and 1.13 with 2.13."""

from typing import List

from ..torch_api import removed
from . import vision_rows
from .rows import Behaviour, Name, Table, split

_F = "torch.nn.functional"
_SCHEDULER = "torch.optim.lr_scheduler:LRScheduler"
_SCHEDULERS = r"\w*(LR|Schedule|Plateau|Warm)\w*"


def _methods(names: str) -> str:
    return " ".join(f"torch:Tensor.{name}" for name in names.split())


def _both(names: str) -> str:
    return _methods(names) + "".join(f" torch:{name}" for name in names.split())


def _function_and_method(name: str, source: str, today: str) -> List[Name]:
    advice = f"Use torch.{today}."
    return [
        Name(f"torch:{name}", source, advice),
        Name(f"torch:Tensor.{name}", source, advice, "Tensor|Parameter"),
    ]


_FUNCTIONS = (
    ("ifft", ".spectral:ifft", "fft.ifftn, on a complex tensor"),
    ("rfft", ".spectral:rfft", "fft.rfftn, and torch.view_as_real on its result"),
    ("irfft", ".spectral:irfft", "fft.irfftn, on a complex tensor"),
    ("symeig", ".linalg:symeig", "linalg.eigh(A, UPLO='U')"),
    ("eig", ".linalg:eig", "linalg.eig, whose results are complex"),
    ("solve", ".linalg:solve", "linalg.solve(A, B)"),
    ("gesv", ".linalg:solve", "linalg.solve(A, B)"),
    ("lstsq", ".linalg:lstsq", "linalg.lstsq(A, B)"),
    ("gels", ".linalg:lstsq", "linalg.lstsq(A, B)"),
    ("qr", ".linalg:qr", "linalg.qr"),
    ("cholesky", ".linalg:cholesky", "linalg.cholesky"),
    ("potrf", ".linalg:potrf", "linalg.cholesky(A, upper=True)"),
    ("potri", ".linalg:potri", "cholesky_inverse(U, upper=True)"),
    ("potrs", ".linalg:potrs", "cholesky_solve(B, U, upper=True)"),
    ("trtrs", "torch:triangular_solve", "linalg.solve_triangular"),
    ("btrifact", ".linalg:btrifact", "linalg.lu_factor"),
    ("btrifact_with_info", ".linalg:btrifact_with_info", "linalg.lu_factor_ex"),
    ("btrisolve", ".linalg:btrisolve", "linalg.lu_solve"),
)
_FFT_ADVICE = "Use torch.fft.fftn, on a complex tensor."
FFT_AS_FUNCTION = Name("torch:fft()", ".spectral:fft", _FFT_ADVICE)

ABSTRACT_DATASET = Behaviour(
    r"Can't instantiate abstract class",
    "In old releases of torch, an IterableDataset could be made despite its abstract methods.",
    "Define them, or take abstractmethod off.",
    "torch.utils.data:IterableDataset",
)

SCHEDULER_BASE = Behaviour(
    r"The provided lr scheduler .*torch\.optim\.lr_scheduler\..* is invalid",
    f"Since torch 2.0, torch's schedulers are not instances of {removed.OLD_SCHEDULER_BASE}.",
    "Test for torch.optim.lr_scheduler.LRScheduler.",
    "torch.optim.lr_scheduler:LRScheduler",
)

_NAMES = [
    *(row for function in _FUNCTIONS for row in _function_and_method(*function)),
    Name("torch:Tensor.fft", ".spectral:fft", _FFT_ADVICE, "Tensor|Parameter"),
    Name("torch:matrix_rank", ".linalg:matrix_rank", "Use torch.linalg.matrix_rank."),
    Name("torch:btriunpack", "torch:lu_unpack"),
    Name("torch:set_deterministic", "torch:use_deterministic_algorithms"),
    Name("torch:is_deterministic", "torch:are_deterministic_algorithms_enabled"),
    *(
        Name(
            f"{module}:{name}_multigpu",
            f".collectives:{name}",
            f"Use torch.distributed.{name}, with one process for each GPU.",
        )
        for module in ("torch.distributed", "torch.distributed.distributed_c10d")
        for name in ("all_reduce", "broadcast", "reduce", "all_gather", "reduce_scatter")
    ),
    Name("torch.distributed.deprecated:", "torch.distributed:"),
    Name("torch.autograd.gradcheck:zero_gradients", ".training:zero_gradients", "Zero .grad."),
    Name("torch.autograd.function:traceable", ".training:unchanged", "Leave it out."),
    Name(
        f"{removed.LOADER_ITERATOR}.next", ".training:next_batch", "Use next().", r"\w*LoaderIter"
    ),
    Name(f"{_SCHEDULER}.verbose", "builtins:False", "Leave it out.", _SCHEDULERS),
    Name(f"{_SCHEDULER}.print_lr", ".training:print_lr", "Print get_last_lr()."),
    Name("torch.nn:RNNCellBase.check_forward_input", ".training:check_input", "Leave it out."),
    Name("torch.nn:RNNCellBase.check_forward_hidden", ".training:check_hidden", "Leave it out."),
    Name(
        removed.SYNC_PARAMS,
        "..torch_api.old_ddp:sync_params",
        "Call DistributedDataParallel's own forward, which broadcasts the buffers.",
    ),
    Name("torch.nn.modules.module:ModuleAttributeError", "builtins:AttributeError"),
    Name("torch.nn.utils.clip_grad:inf", "math:inf"),
    Name("torch.optim.sgd:required", "torch.optim.optimizer:required"),
    Name("torch.optim.adamw:Optimizer", "torch.optim:Optimizer"),
    *(Name(path, source) for path, source in removed.MOVED.items() if source[0] != "."),
    *(
        Name(p, source, "Define it yourself.")
        for p, source in removed.MOVED.items()
        if source[0] == "."
    ),
    *(Name(path, source, "Leave it out.") for path, source in removed.NEEDLESS.items()),
]

_WRITES = _methods("__iadd__ __isub__ __imul__ __itruediv__ __setitem__ fill_ masked_fill_ clamp_")
_WRITING = r"[-+*/]=|\] *=|fill_\(|clamp_\("
_SUBTRACTION = "Subtraction, the `-` operator, with "
_FLOAT_INTO_INTEGER = (
    r"result type (Float|Double|Half) can't be cast to the desired output type"
    r" (Long|Int|Short|Byte|Char|long|int|short|(un)?signed char|__int64)"
)
_WERE_UINT8 = "Up to torch 1.1 a comparison gave uint8, "

_BEHAVIOURS = [
    Behaviour(
        r"only supports boolean masks, but got mask with dtype (unsigned char|Byte)"
        r"|masked_select: expected BoolTensor",
        "This torch does not take uint8 masks.",
        "Use mask.bool().",
        _both("masked_fill masked_scatter masked_select")
        + " "
        + _methods("masked_fill_ masked_scatter_"),
        ".tensors:with_bool_mask",
        ahead=True,
    ),
    Behaviour(
        r"only supports boolean masks, but got mask with dtype unsigned char",
        "This torch does not take uint8 masks.",
        "Use mask.bool().",
        _both("index_put index_put_") + " " + _methods("__setitem__"),
        ".tensors:with_bool_index",
    ),
    Behaviour(
        r"only bool and floating types of \w+ are supported",
        "Attention in this torch does not take uint8 masks.",
        "Use mask.bool().",
        removed.ATTENTION_MASK_CHECK,
        ".tensors:with_bool_attention_mask",
        ahead=True,
    ),
    Behaviour(
        _SUBTRACTION + "a bool tensor",
        _WERE_UINT8 + "which could be subtracted from a number.",
        "Write ~mask for 1 - mask.",
        _methods("__rsub__ __sub__"),
        ".tensors:subtract_mask",
        ahead=True,
        near="__rsub__",
    ),
    Behaviour(
        _SUBTRACTION + "two bool tensors",
        _WERE_UINT8 + "so that one mask could be subtracted from another.",
        "Write a & ~b for a - b.",
        _methods("__sub__"),
        ".tensors:subtract_subset",
    ),
    Behaviour(
        r"(argmax|argmin|topk)(\(\):)? does not support bool"
        r"|(argmax|argmin|topk)_\w+. not implemented for 'Bool'",
        _WERE_UINT8 + "which could be ranked.",
        "Use mask.byte().",
        _both("argmax argmin topk"),
        ".tensors:with_byte_input",
    ),
    Behaviour(
        r"result type Byte can't be cast to the desired output type Bool",
        _WERE_UINT8 + "which could be combined in place with another uint8 mask.",
        "Use mask.bool().",
        _methods("__iand__ __ior__ __imul__"),
        ".tensors:with_bool_mask",
        near="[&|*]=",
    ),
    Behaviour(
        _FLOAT_INTO_INTEGER,
        "An integer tensor is clamped in place by a float, which old releases of torch truncated.",
        "Convert the bounds with int().",
        _both("clamp_ clip_ clamp_min_ clamp_max_"),
        ".tensors:with_integer_bounds",
        ahead=True,
        near=r"\b(clamp|clip)\w*_\(",
    ),
    Behaviour(
        r"view size is not compatible with input tensor's size and stride",
        "The tensor is not contiguous. Before torch 1.5, the results of most operations were.",
        "Use .reshape(), or call .contiguous() first.",
        _methods("view view_as"),
        ".tensors:view_of_contiguous",
    ),
    Behaviour(
        r"a view of a leaf Variable that requires grad is being used in an in-place",
        "Up to torch 1.7 a script could write to a part of a parameter while autograd was on.",
        "Do it under torch.no_grad().",
        _WRITES,
        ".tensors:write_without_grad",
        near=_WRITING,
    ),
    Behaviour(
        r"Output \d+ of (Split|Unbind)\w* is a view and is being modified inplace",
        "Old releases of torch let a script write to the results of chunk, split and unbind.",
        "Write x = x * y for x *= y, or call .clone() first.",
        _WRITES + " " + _methods("sigmoid_ tanh_ relu_"),
        ".tensors:write_to_chunk",
        near=_WRITING + r"|\.(sigmoid|tanh|relu)_\(",
    ),
    Behaviour(
        r"(lin|log)space\(\) (received an invalid combination of arguments - got \(\w+, \w+"
        r"(, \w+=[\w.]+)*\)|missing 1 required positional arguments?: .steps)",
        "linspace and logspace used to take 100 steps unless told otherwise.",
        "Pass steps=100.",
        "torch:linspace torch:logspace",
        ".tensors:with_100_steps",
    ),
    Behaviour(
        r"stft requires the return_complex parameter",
        "stft used to return real and imaginary parts in a last dimension of size 2.",
        "Use torch.view_as_real(torch.stft(..., return_complex=True)).",
        "torch:stft",
        ".spectral:real_stft",
        ahead=True,
    ),
    Behaviour(
        r"istft requires a complex-valued input",
        "istft used to take real and imaginary parts in a last dimension of size 2.",
        "Pass it torch.view_as_complex(input).",
        "torch:istft",
        ".spectral:real_istft",
        ahead=True,
    ),
    Behaviour(
        r"Mismatch in shape: grad_output\[\d+\] has a shape of torch.Size\(\[1(, 1)*\]\)"
        r" and output\[\d+\] has a shape of torch.Size\(\[\]\)",
        "Old releases of torch took a gradient of shape [1] for a scalar.",
        "Use torch.tensor(1.0), not torch.FloatTensor([1]).",
        removed.GRADIENT_SHAPE_CHECK,
        ".training:with_scalar_gradients",
    ),
    Behaviour(
        r"Legacy autograd function with non-static forward method",
        "An autograd.Function used to be called as an instance.",
        "Make forward and backward static methods, and call apply on the class.",
        "torch.autograd:Function.__call__",
        ".training:call_instance",
        ahead=True,
    ),
    Behaviour(
        r"_softmax_backward_data\(\): argument 'input_dtype'",
        "The last argument of this function used to be a tensor.",
        "Pass the tensor's dtype.",
        removed.SOFTMAX_BACKWARD,
        ".training:with_dtype_last",
        ahead=True,
    ),
    Behaviour(
        r"Using a target size \(.*\) that is different to the input size \(.*\) is deprecated",
        "Old releases of torch took a target of another shape, if it had as many elements.",
        "Give the target the input's shape.",
        f"{_F}:binary_cross_entropy",
        ".training:with_reshaped_target",
    ),
    Behaviour(
        r"all elements of target should be between 0 and 1",
        "Up to torch 1.13 binary_cross_entropy took targets outside [0, 1].",
        "Clamp the targets, or use binary_cross_entropy_with_logits.",
        f"{_F}:binary_cross_entropy",
        ".training:with_any_target",
    ),
    Behaviour(
        r"Found dtype Long but expected (Float|Double|Half)",
        "The target holds integers. Up to torch 1.5, torch.full(size, 1) gave floats.",
        "Use target.float(), or write 1.0 in torch.full.",
        f"{_F}:binary_cross_entropy",
        ".training:with_float_target",
        near=r"\bbinary_cross_entropy\b",
    ),
    Behaviour(
        r"profile\.__init__\(\) got an unexpected keyword argument 'use_cuda'",
        "The profiler no longer takes use_cuda.",
        "Pass use_device='cuda'.",
        "torch.autograd.profiler:profile.__init__",
        ".training:with_use_device",
    ),
    Behaviour(
        r"'int' object has no attribute 'type'",
        "This private function used to take the number of a GPU.",
        "Pass a torch.device.",
        removed.COPY_STREAM,
        ".training:with_device",
        near=split(removed.COPY_STREAM)[1],
    ),
    Behaviour(
        r"margin_ranking_loss : All input tensors should have same dimension",
        "margin_ranking_loss used to broadcast tensors with different numbers of dimensions.",
        "Give the three tensors the same shape.",
        f"{_F}:margin_ranking_loss",
        ".training:with_broadcast_inputs",
    ),
    Behaviour(
        r"betas must be either both floats or both Tensors",
        "Adam used to take any numbers as betas.",
        "Write 0.0 for 0.",
        "torch.optim:Adam.__init__ torch.optim:AdamW.__init__",
        ".training:with_float_betas",
    ),
    Behaviour(
        r"training mode is expected to be boolean",
        "Module.train used to take any value as its mode.",
        "Pass True or False.",
        "torch.nn:Module.train",
        ".training:with_bool_mode",
    ),
    Behaviour(
        r"(hidden|input)_size should be of type int, got: u?int",
        "Recurrent layers used to take NumPy's integers as sizes.",
        "Convert it with int().",
        "torch.nn:RNNBase.__init__",
        ".training:with_plain_sizes",
    ),
    Behaviour(
        r"prefetch_factor option could only be specified in multiprocessing",
        "Up to torch 1.13 a loader without workers took prefetch_factor=2.",
        "Leave it out when num_workers is 0.",
        "torch.utils.data:DataLoader.__init__",
        ".training:without_prefetch_factor",
    ),
    Behaviour(
        r"Expected parameter \w+ \(.*\) of distribution (?![\s\S]*\bnan\b)",
        "A parameter is out of range. Up to torch 1.7 distributions did not check them.",
        "If the value is meant, pass validate_args=False.",
        "torch.distributions:Distribution.__init__",
        ".training:without_validation",
    ),
    Behaviour(
        r"Expected value argument \(.*\) to be within the support (?![\s\S]*\bnan\b)",
        "A value is outside the distribution's support. Up to torch 1.7 this was not checked.",
        "If the value is meant, pass validate_args=False.",
        removed.SAMPLE_CHECK,
        ".training:skip_sample_check",
    ),
    Behaviour(
        _SUBTRACTION + "a bool|Negation, the `-` operator, on a bool tensor",
        _WERE_UINT8 + "in which 0 - 1 is 255. What the script means is not certain.",
        "Write ~mask to invert it, or convert it with mask.float().",
    ),
    Behaviour(
        _FLOAT_INTO_INTEGER,
        "An integer tensor is changed in place by a division or a float. Old releases of torch"
        " truncated without a word, and what the script means is not certain.",
        "Write x //= n to keep integers, or x = x / n to get floats.",
    ),
    Behaviour(
        r"expected TensorOptions\(dtype=unsigned char.*\(got TensorOptions\(dtype=bool",
        _WERE_UINT8 + "which ByteTensor took.",
        "Use mask.byte().",
    ),
    Behaviour(
        r"_conv_forward\(\) missing 1 required positional argument: 'bias'",
        "This private method has gained a parameter.",
        "Pass self.bias after the weight.",
    ),
    Behaviour(
        r"_output_padding\(\) missing 1 required positional argument: 'num_spatial_dims'",
        "This private method has gained a parameter.",
        "Pass the number of spatial dimensions after the kernel size.",
    ),
    Behaviour(
        r"No module named 'torch\.tensor'",
        "The module torch.tensor has been removed.",
        "Import Tensor from torch.",
    ),
]

TABLE = Table("legacy-torch", _NAMES + vision_rows.NAMES, _BEHAVIOURS + vision_rows.BEHAVIOURS)
