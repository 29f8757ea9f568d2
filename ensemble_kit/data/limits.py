"""The largest problems that we accept."""

# Rows and their weights share a 63-bit sum in each histogram cell: more rows would leave weights too coarse.
MAX_ROWS = 2**28 - 1
MAX_COLUMNS = 2**24
# Each class is a column of the targets, and of every leaf.
MAX_CLASSES = 10_000
# Targets are held as one float for each row and class: this many take 32 GB.
MAX_ROWS_TIMES_CLASSES = 2**32
# A category's position is stored as a float32.
MAX_CATEGORIES = 2**24
# Independent members are all planned before the first is fitted.
MAX_BAGS = 1_000_000
# In one query. Rows of equal score are ranked in pairs, one for each two of their relevances.
MAX_RELEVANCES = 10_000


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"Found {count:,} {what}; the limit is {limit:,}.")
