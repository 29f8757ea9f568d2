"""Bit-packs the dense codes, each in as few bits as its column needs, so that a row takes few cache lines."""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from ensemble_kit.data.binning import DENSE, HIGH_CARDINALITY, SPARSE, STATISTIC
from ensemble_kit.jit.compiling import kernel
from ensemble_kit.jit.memory import aligned_zeros
from ensemble_kit.jit.parallel import blocks, each
from ensemble_kit.trees.records import BinnedDataset

N_BUCKETS = 256
#: A column's flags. Bits 0 to 4 say where its code starts in its word, and bits 16 and up mask a code.
IS_SET, IS_STATISTIC, IS_SPARSE, HAS_MANY_BINS = 32, 64, 128, 256

# Longer rows are stored by column, as the few columns that a node samples would share no cache line.
_MAX_ROW_MAJOR_WORDS = 48


class PackedCodes(NamedTuple):
    """Shared by all threads and never changed."""

    words: np.ndarray  #: uint32; a row's word for a column is `words[row * row_step + starts[column]]`
    row_step: int
    starts: np.ndarray
    flags: np.ndarray
    n_vectors: int  #: 1 or 2 if so many vectors of eight words hold a row, or else 0


def pack_codes(dataset: BinnedDataset) -> PackedCodes:
    columns, n_rows = dataset.columns, dataset.codes.shape[1]
    dense = np.flatnonzero(columns["storage"] == DENSE)
    starts, flags = np.zeros((2, len(columns)), dtype=np.int64)
    word = used = 0
    for position, n_bins in zip(dense.tolist(), columns["n_bins"][dense].tolist(), strict=True):
        n_bits = n_bins.bit_length()
        word, used = (word, used) if used + max(n_bits, 1) <= 32 else (word + 1, 0)
        starts[position], flags[position], used = word, used | (2**n_bits - 1) << 16, used + n_bits
    flags |= IS_SET * columns["is_set"] | HAS_MANY_BINS * (columns["n_bins"] >= N_BUCKETS)
    # A batch reads it as all missing, and `high_cardinality` searches it.
    flags[columns["storage"] == HIGH_CARDINALITY] = 0
    flags |= IS_STATISTIC * (columns["storage"] == STATISTIC) | IS_SPARSE * (columns["storage"] == SPARSE)
    # A short row is padded, so that it does not straddle two cache lines.
    n_words = 1 << word.bit_length() if word < 16 else word + 1
    row_step, word_step = (n_words, 1) if n_words <= _MAX_ROW_MAJOR_WORDS else (1, n_rows)
    words = aligned_zeros((n_rows * n_words + 8,), np.uint32)
    packed = PackedCodes(
        words, row_step, starts * word_step, flags.astype(np.uint32), (n_words + 7) // 8 if word < 16 else 0
    )
    each(
        lambda rows: _pack_rows(dataset.codes, dense, packed, rows.start, rows.stop), blocks(n_rows, 1 << 13)
    )
    return packed


@kernel
def _pack_rows(codes: np.ndarray, positions: np.ndarray, packed: PackedCodes, start: int, stop: int) -> None:
    for first in range(start, stop, 512):
        for number, position in enumerate(positions):
            some, shift = codes[number, first : min(first + 512, stop)], packed.flags[position] & 31
            words = packed.words[first * packed.row_step + packed.starts[position] :]
            for row in range(len(some)):
                words[unsigned(row * packed.row_step)] |= some[row] << shift
