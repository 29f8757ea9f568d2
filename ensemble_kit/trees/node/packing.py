"""The dense codes in as few bits as each column needs, so that a row is little memory to fetch."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, POOLED, SPARSE, STATISTIC
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.trees.records import Table

N_BUCKETS = 256
#: The bits of a column's *kind*. Its lowest five say where its code starts in its word, and those from 16 up
#: are the mask of a code.
IS_SET, IS_STATISTIC, IS_SPARSE, HAS_MANY_BINS = 32, 64, 128, 256

_MOST_BY_ROW = 48  # Words. In a longer row, the few columns that a node draws no longer share cache lines.


class Packed(NamedTuple):
    """Shared by all threads and never changed."""

    words: Any  #: uint32; a row's word for a column is `words[row * row_step + starts[column]]`
    row_step: int
    starts: Any
    kinds: Any
    n_vectors: int  #: 1 or 2 if so many vectors of eight words hold a row, or else 0


def pack(table: Table) -> Packed:
    columns, n_rows = table.columns, table.codes.shape[1]
    dense = np.flatnonzero(columns["storage"] == DENSE)
    starts, kinds = np.zeros((2, len(columns)), dtype=np.int64)
    word = used = 0
    for position, n_bins in zip(dense.tolist(), columns["n_bins"][dense].tolist(), strict=True):
        n_bits = n_bins.bit_length()
        word, used = (word, used) if used + max(n_bits, 1) <= 32 else (word + 1, 0)
        starts[position], kinds[position], used = word, used | (2**n_bits - 1) << 16, used + n_bits
    kinds |= IS_SET * columns["is_set"] | HAS_MANY_BINS * (columns["n_bins"] >= N_BUCKETS)
    kinds[columns["storage"] == POOLED] = 0  # To a panel it is all missing: `level_search` tries it.
    kinds |= IS_STATISTIC * (columns["storage"] == STATISTIC) | IS_SPARSE * (columns["storage"] == SPARSE)
    # A short row is padded, so that it does not straddle two cache lines.
    n_words = 1 << word.bit_length() if word < 16 else word + 1
    row_step, word_step = (n_words, 1) if n_words <= _MOST_BY_ROW else (1, n_rows)
    words = aligned_zeros((n_rows * n_words + 8,), np.uint32)
    packed = Packed(
        words, row_step, starts * word_step, kinds.astype(np.uint32), (n_words + 7) // 8 * (word < 16)
    )
    each(lambda rows: _pack_rows(table.codes, dense, packed, rows.start, rows.stop), blocks(n_rows, 1 << 13))
    return packed


@kernel
def _pack_rows(codes: Any, positions: Any, packed: Any, start: int, stop: int) -> None:
    for first in range(start, stop, 512):
        for number, position in enumerate(positions):
            some, shift = codes[number, first : min(first + 512, stop)], packed.kinds[position] & 31
            words = packed.words[first * packed.row_step + packed.starts[position] :]
            for row in range(len(some)):
                words[unsigned(row * packed.row_step)] |= some[row] << shift
