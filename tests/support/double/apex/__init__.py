"""A double of apex, for torch releases too old for the stand-in."""
