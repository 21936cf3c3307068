"""The syntax of CUDA_VISIBLE_DEVICES."""

import re

_DEVICE = re.compile(r"\d+|-1|(GPU|MIG)-[0-9a-zA-Z/-]+")


def hides_all(value: str) -> bool:
    """In one of the ways that people, and Slurm, do that on purpose."""
    return value.strip().lower() in ("", "-1", "none", "nodevfiles", "void")


def is_well_formed(value: str) -> bool:
    entries = [entry.strip() for entry in value.strip().rstrip(",").split(",")]
    distinct = len(set(entries)) == len(entries)
    return hides_all(value) or (distinct and all(map(_DEVICE.fullmatch, entries)))
