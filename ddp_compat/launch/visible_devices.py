"""The variables that decide which GPUs a process sees."""

import os

# The table imports this module, so these are the values from before the script's first line.
# Only they are ever recorded or shown: other variables may hold secrets.
AT_START = {
    name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "LD_PRELOAD")
}
# This many ranks share them, by the launcher's word. A script that spawns ranks may set it later.
LOCAL_WORLD_SIZE_AT_START = os.environ.get("LOCAL_WORLD_SIZE", "").strip()


def hides_all(value: str) -> bool:
    """Return whether CUDA_VISIBLE_DEVICES hides every GPU, as people and Slurm do on purpose."""
    return value.strip().lower() in ("", "-1", "none", "nodevfiles", "void")


def is_well_formed(value: str) -> bool:
    """Return whether CUDA can read this value of CUDA_VISIBLE_DEVICES."""
    import re

    entries = [entry.strip() for entry in value.strip().rstrip(",").split(",")]
    readable = all(re.fullmatch(r"\d+|-1|(GPU|MIG)-[0-9a-zA-Z/-]+", entry) for entry in entries)
    return hides_all(value) or (readable and len(set(entries)) == len(entries))
