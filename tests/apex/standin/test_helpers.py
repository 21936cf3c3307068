import pytest
import torch
from torch import nn

from ...support.standin import isolated, needs_standin

pytestmark = needs_standin


@isolated
def test_fused_layer_norm():
    from apex.normalization import FusedLayerNorm
    from apex.normalization.fused_layer_norm import FusedLayerNorm as ByItsLongPath

    layer = FusedLayerNorm(2, eps=0)
    assert ByItsLongPath is FusedLayerNorm and list(layer.state_dict()) == ["weight", "bias"]
    assert layer(torch.tensor([[3.0, 7.0]])).tolist() == [[-1, 1]]


@isolated
def test_casts_spare_batch_norm():
    from apex import fp16_utils

    for convert in (fp16_utils.network_to_half, fp16_utils.FP16Model):
        model = convert(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)))
        assert [p.dtype for p in model.parameters()] == [torch.float16] * 2 + [torch.float32] * 2


@pytest.mark.parametrize("flat", [False, True])
@isolated
def test_master_weights_by_hand(flat):
    from apex import fp16_utils

    model = nn.Linear(2, 1).half()
    parameters, masters = fp16_utils.prep_param_lists(model, flat)
    for parameter in parameters:
        parameter.grad = parameter.detach() - 3
    fp16_utils.model_grads_to_master_grads(parameters, masters, flat)
    torch.optim.SGD(masters, lr=1).step()
    fp16_utils.master_params_to_model_params(parameters, masters, flat)
    assert {master.dtype for master in masters} == {torch.float32}
    assert fp16_utils.to_python_float(model.bias) == pytest.approx(3, abs=0.01)
