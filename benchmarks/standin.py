"""A step of apex's O1 on the stand-in, against the same script ported by hand to torch.amp."""

import torch
from common import compare, make_model, seconds

import ddp_compat


def main():
    ddp_compat.enable("apex-standin")
    from apex import amp

    torch.set_num_threads(1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = torch.randn(8, 32, device=device)
    ported, model = make_model(width=32).to(device), make_model(width=32).to(device)
    ported_optimizer, optimizer = (torch.optim.SGD(m.parameters(), 1e-6) for m in (ported, model))
    scaler = torch.amp.GradScaler(device, init_scale=256)
    amp.initialize(model, optimizer, opt_level="O1", max_loss_scale=256, verbosity=0)

    def by_hand():
        ported_optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = ported(inputs).float().pow(2).mean()
        scaler.scale(loss).backward()
        scaler.step(ported_optimizer)
        scaler.update()

    def on_the_standin():
        optimizer.zero_grad()
        with amp.scale_loss(model(inputs).float().pow(2).mean(), optimizer) as scaled:
            scaled.backward()
        optimizer.step()

    def measure(ours):
        if ours:
            return seconds(on_the_standin, 10)
        with torch.autocast(device, enabled=False):  # O1 is on for the whole thread
            return seconds(by_hand, 10)

    compare(f"O1 step on {device}, torch.amp against the stand-in", measure, rounds=60)


if __name__ == "__main__":
    main()
