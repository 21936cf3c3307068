"""A step of an old script under --legacy, against the same script ported by hand, without it."""

import functools
import sys
import time

import torch
import torch.nn.functional as F
from common import compare

import ddp_compat

BATCH, LENGTH, WIDTH, HEADS, WORDS = 8, 32, 64, 4, 100


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)
        self.norm = torch.nn.LayerNorm(WIDTH)

    def forward(self, x, future):
        parts = self.qkv(self.norm(x)).chunk(3, -1)
        q, k, v = (part.view(BATCH, LENGTH, HEADS, -1).transpose(1, 2) for part in parts)
        scores = (q @ k.transpose(2, 3)).masked_fill(future, -1e4)
        x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).contiguous().view(x.shape))
        return x + self.down(F.relu(self.up(x)))


def stepper(old):
    """The old script has a uint8 mask in each layer, ``1 - mask``, and ``view`` for accuracy."""
    torch.manual_seed(0)
    embed, head = torch.nn.Embedding(WORDS, WIDTH), torch.nn.Linear(WIDTH, WORDS)
    blocks = [Block() for _ in range(4)]
    optimizer = torch.optim.Adam(torch.nn.ModuleList([embed, head, *blocks]).parameters(), 1e-6)
    words = torch.randint(WORDS, (BATCH, LENGTH))

    def step():
        future, padding = torch.ones(LENGTH, LENGTH).triu(1), words == 0
        x = embed(words) * (1 - padding if old else ~padding).float()[..., None]
        for block in blocks:
            x = block(x, future.byte() if old else future.bool())
        logits = head(x).view(-1, WORDS)
        optimizer.zero_grad()
        F.cross_entropy(logits, words.view(-1)).backward()
        optimizer.step()
        correct = logits.topk(5)[1].t().eq(words.view(1, -1))
        return (correct[:5].view(-1) if old else correct[:5].reshape(-1)).sum()

    return step


def measure(steps, clock, ours):
    (ddp_compat.enable if ours else ddp_compat.disable)("legacy")
    steps[ours]()  # the first use of each removed thing costs an exception and a finding
    started = clock()
    for _ in range(5):
        steps[ours]()
    return (clock() - started) / 5


def main():
    torch.set_num_threads(1)
    clock = time.process_time if "--cpu-time" in sys.argv else time.perf_counter
    ported = stepper(old=False)
    for label, step in (("old", stepper(old=True)), ("ported", ported)):
        timed = functools.partial(measure, (ported, step), clock)
        compare(f"Transformer step, ported by hand against {label} under --legacy", timed, 40)


if __name__ == "__main__":
    main()
