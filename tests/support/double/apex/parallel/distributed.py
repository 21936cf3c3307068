"""A wrapper with the attributes of NVIDIA's that recast uses. It averages after backward."""

import torch
import torch.distributed as dist


class DistributedDataParallel(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module, self.active_params, self.is_queued = module, [], False
        self.create_hooks()
        for parameter in module.parameters():
            dist.broadcast(parameter.data, 0)

    def create_hooks(self):
        self.grad_accs = [(p + 0).grad_fn.next_functions[0][0] for p in self.module.parameters()]
        for accumulator in self.grad_accs:
            accumulator.register_hook(self.queue_average)

    def queue_average(self, *_):
        if not self.is_queued:
            self.is_queued = True
            torch.autograd.Variable._execution_engine.queue_callback(self.average)

    def average(self):
        self.is_queued = False
        for parameter in self.module.parameters():
            dist.all_reduce(parameter.grad.data.div_(dist.get_world_size()))

    def forward(self, inputs):
        return self.module(inputs)
