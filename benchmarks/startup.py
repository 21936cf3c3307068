"""What importing costs, with torch and in a child that never loads it."""

import os
import subprocess
import sys

from common import compare, seconds

from ddp_compat.cli import runner


def run(code, environment):
    return seconds(lambda: subprocess.check_call([sys.executable, "-c", code], env=environment))


def main():
    plain = dict(os.environ)
    runner.patch_children()
    torch_only = "import torch, os; os._exit(0)"
    compare(
        "import torch, alone against after ddp_compat",
        lambda ours: run("import ddp_compat; " * ours + torch_only, plain),
        rounds=60,
    )
    for code in ("pass", "import argparse; argparse.ArgumentParser().parse_args()"):
        compare(
            f"child running {code!r}, plain against under the runner",
            lambda ours, code=code: run(code, os.environ if ours else plain),
            rounds=60,
        )


if __name__ == "__main__":
    main()
