"""How much a coding tool tells the model at once. The numbers are Pi's."""

MAX_LINES = 2000
MAX_BYTES = 50 * 1024


def size(count: int) -> str:
    for unit, step in (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)):
        if count >= step:
            return f"{count / step:.1f}{unit}"
    return f"{count}B"
