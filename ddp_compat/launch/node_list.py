"""Read the compressed host lists of SLURM, such as ``gpu[08-11,15],login2``."""

import re
from typing import Optional

_RANGE = r"\d+(?:-\d+)?"
_HOST = rf"(?:[\w.:-]|\[{_RANGE}(?:,{_RANGE})*\])+"
_LIST = re.compile(rf"({_HOST})(?:[,\s]+{_HOST})*,?", re.ASCII)


def first_host(node_list: str) -> Optional[str]:
    """Return the first host of the list, or None if the text is no such list."""
    match = _LIST.fullmatch(node_list.strip())
    if match is None:
        return None
    # The low end of a range is written with all its leading zeros.
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", match.group(1))
