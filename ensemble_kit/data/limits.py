"""The largest problems that we accept."""

# Rows and their weights share a 63-bit sum in each histogram cell: more rows would leave weights too coarse.
MAX_ROWS = 2**28 - 1
MAX_COLUMNS = 2**24
# Each class is a column of the targets, and of every leaf.
MAX_CLASSES = 10_000
MAX_CATEGORIES = 2**24


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"Found {count:,} {what}; the limit is {limit:,}.")
