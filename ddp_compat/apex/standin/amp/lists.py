"""Lists that say in which precision O1 runs each of torch's functions.

A script may move a name from one list to another before it calls ``initialize``.
"""

from types import SimpleNamespace

_CONVOLUTIONS = "conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d"

functional_overrides = SimpleNamespace(
    FP16_FUNCS=f"{_CONVOLUTIONS} linear".split(),
    FP32_FUNCS="""
        binary_cross_entropy_with_logits cosine_embedding_loss cosine_similarity cross_entropy
        ctc_loss gelu grid_sample group_norm hinge_embedding_loss interpolate kl_div l1_loss
        layer_norm local_response_norm log_softmax margin_ranking_loss mse_loss multi_margin_loss
        multilabel_margin_loss multilabel_soft_margin_loss nll_loss normalize poisson_nll_loss
        smooth_l1_loss soft_margin_loss softmax softmin softplus triplet_margin_loss
    """.split(),
    CASTS=[],
)
torch_overrides = SimpleNamespace(
    FP16_FUNCS=f"addbmm addmm addmv addr baddbmm bmm {_CONVOLUTIONS} matmul mm mv prelu".split(),
    FP32_FUNCS="""
        acos asin cosh cumprod cumsum dist erfinv exp expm1 log log10 log2 norm pow prod reciprocal
        renorm rsqrt sinh std sum tan var
    """.split(),
    # The rest of apex's list are operators that torch has since taught to promote.
    CASTS="addcdiv addcmul atan2 bilinear cat cross dot equal stack".split(),
)
