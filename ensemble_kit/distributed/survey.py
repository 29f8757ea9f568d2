"""The first pass: what all partitions must agree on. Only summaries leave the workers."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd
from dask.delayed import delayed
from distributed import Client

from ensemble_kit.data.limits import MAX_CATEGORIES, check_limit
from ensemble_kit.data.schema import Column, Schema, sort_values
from ensemble_kit.data.text_numbers import holds_amounts, number_in
from ensemble_kit.data.validation import (
    InputValidator,
    distinct_labels,
    is_in_another_order,
    warn_of_row_order,
)
from ensemble_kit.distributed.partitions import Partition, PartitionValidator, Reader, naming, shared
from ensemble_kit.distributed.sketch import Sketch
from ensemble_kit.distributed.tasks import holding

_FAN_IN = 8
_UNDECIDED = "undecided"  # The kind of a column that is numbers in some partitions and categories in others.


@attrs.frozen(eq=False, kw_only=True)
class Survey:
    """A summary of some partitions' rows, of those whose weight is not 0."""

    sizes: dict[int, int]  #: the rows in each partition that has any, by its number
    n_bytes: int
    schema: Schema
    is_blank: np.ndarray  #: (n_features,) whether the column has no values, so that its kind is a guess
    classes: Any
    class_sizes: np.ndarray  #: the rows of each class; one count for regression
    heaviest: float  #: the greatest weight
    class_weights: np.ndarray  #: each class's summed weight, in units of the greatest; one sum for regression
    sketches: dict[int, Sketch]  #: by feature
    misordered: set[str]  #: the arguments whose index, in some partition, is in another order than that of X

    @property
    def n_rows(self) -> int:
        return sum(self.sizes.values())

    @property
    def starts(self) -> list[int]:
        """The position of each partition's first row, and then `n_rows`."""
        return np.cumsum([0, *(size for _, size in sorted(self.sizes.items()))]).tolist()


def survey_table(
    client: Client, validator: InputValidator, partitions: list[Partition], sketching: bool = False
) -> tuple[Survey, Reader]:
    """The survey, and a reader that gives each partition the table's schema, classes and weight scale."""
    plain = attrs.evolve(PartitionValidator(**attrs.asdict(validator, recurse=False)), class_weight=None)
    survey = _run(client, Reader(plain), partitions, sketching)
    for name in sorted(survey.misordered):
        warn_of_row_order(name)
    if any(column.kind == _UNDECIDED for column in survey.schema.columns):
        plain = attrs.evolve(plain, schema=_decide_kinds(client, plain, partitions, survey.schema))
        survey = _run(client, Reader(plain), partitions, sketching)
    if survey.classes is not None:  # A second row of a class says all that the check needs.
        validator.labels(np.repeat(survey.classes, survey.class_sizes.clip(max=2)))
    plain, factors = attrs.evolve(plain, classes=survey.classes), None
    total = survey.class_weights.sum()
    if validator.class_weight is not None:
        factors = validator.class_factors(
            survey.classes, np.arange(len(survey.classes)), survey.class_weights
        )
        factors = factors / factors[survey.class_weights > 0].max()
        total = survey.class_weights @ factors
        if not factors.all():  # That class's rows are absent, for the bins and the categories too.
            survey = _run(client, Reader(plain, factors), partitions, sketching)
            total = survey.class_weights.sum()
    return survey, Reader(
        attrs.evolve(plain, schema=survey.schema), factors, survey.heaviest * (total / survey.n_rows)
    )


def _decide_kinds(
    client: Client, validator: InputValidator, partitions: list[Partition], schema: Schema
) -> Schema:
    """Gather the values of the undecided columns, and judge them as a local fit does."""
    marked = [j for j, column in enumerate(schema.columns) if column.kind in (_UNDECIDED, "category")]
    reader = Reader(attrs.evolve(validator, categorical_features=marked))
    gathered = _run(client, reader, partitions, sketching=False).schema
    columns = list(gathered.columns)
    for position, column in enumerate(gathered.columns):
        levels = list(column.categories or ())
        if schema.columns[position].kind == _UNDECIDED and holds_amounts(levels):
            if words := [level for level in levels if number_in(level) is None]:
                raise ValueError(
                    f"Column {column.name!r} mixes numbers with {words[0]!r}; use NaN or None for a missing "
                    "value, or list the column in categorical_features."
                )
            columns[position] = Column(column.name, was_text=True)
    return Schema(tuple(columns), schema.has_names)


def _run(client: Client, reader: Reader, partitions: list[Partition], sketching: bool) -> Survey:
    node = shared(reader)
    level = [delayed(_summarise)(node, partition, sketching) for partition in partitions]
    while len(level) > 1:
        level = [delayed(_merge)(level[start : start + _FAN_IN]) for start in range(0, len(level), _FAN_IN)]
    with holding(client.compute(level)) as (future,):
        survey = future.result()
    if survey is None:
        raise ValueError("Found 0 sample(s): every partition is empty, or its weights are all zeros.")
    return survey


def _summarise(reader: Reader, partition: Partition, sketching: bool) -> Survey | None:
    data = reader.read(partition)
    if data is None:
        return None
    ordered = [j for j, column in enumerate(data.schema.columns) if column.kind != "category" and sketching]
    with naming(partition[0]):
        sketches = {feature: Sketch.of(data.column(feature)) for feature in ordered}
    classes = np.zeros(len(data), dtype=np.intp) if data.classes is None else data.y
    n_classes = 1 if data.classes is None else len(data.classes)
    return Survey(
        sizes={partition[0]: len(data)},
        n_bytes=data.X.nbytes if isinstance(data.X, np.ndarray) else int(data.X.memory_usage().sum()),
        schema=data.schema,
        is_blank=np.asarray(np.all(pd.isna(data.X), axis=0)),
        classes=data.classes,
        heaviest=data.weights.max(),
        class_sizes=np.bincount(classes, minlength=n_classes),
        class_weights=np.bincount(classes, data.weights / data.weights.max(), n_classes),
        sketches=sketches,
        misordered={
            name
            for name, values in zip(("y", "sample_weight"), partition[2:], strict=True)
            if is_in_another_order(partition[1], values)
        },
    )


def _merge(found: Sequence[Survey | None]) -> Survey | None:
    surveys = [survey for survey in found if survey is not None]
    if not surveys:
        return None
    schema, heaviest = _merge_schemas(surveys), max(survey.heaviest for survey in surveys)
    sums = np.concatenate([survey.class_weights * (survey.heaviest / heaviest) for survey in surveys])
    classes, positions = None, np.zeros(len(sums), dtype=np.int32)
    if surveys[0].classes is not None:
        classes, positions = distinct_labels(np.concatenate([survey.classes for survey in surveys]))
    sketched = {feature for survey in surveys for feature in survey.sketches}
    return Survey(
        sizes={number: size for survey in surveys for number, size in survey.sizes.items()},
        n_bytes=sum(survey.n_bytes for survey in surveys),
        schema=schema,
        is_blank=np.all([survey.is_blank for survey in surveys], axis=0),
        classes=classes,
        heaviest=heaviest,
        class_sizes=np.bincount(positions, np.concatenate([s.class_sizes for s in surveys])).astype(np.int64),
        class_weights=np.bincount(positions, sums),
        sketches={j: Sketch.merge([s.sketches[j] for s in surveys if j in s.sketches]) for j in sketched},
        misordered=set().union(*(survey.misordered for survey in surveys)),
    )


def _merge_schemas(surveys: list[Survey]) -> Schema:
    first = surveys[0].schema
    for survey in surveys:
        if survey.schema.names != first.names:
            raise ValueError(f"Partitions have different columns: {first.names} and {survey.schema.names}.")
    columns = (
        [survey.schema.columns[feature] for survey in surveys if not survey.is_blank[feature]] or [column]
        for feature, column in enumerate(first.columns)
    )
    return Schema(tuple(map(_merge_columns, columns)), first.has_names)


def _merge_columns(columns: list[Column]) -> Column:
    first, kinds = columns[0], sorted({column.kind for column in columns})
    if len(kinds) > 1 and set(kinds) <= {"number", "category", _UNDECIDED}:
        return Column(first.name, _UNDECIDED)
    if len(kinds) > 1:
        raise ValueError(
            f"Column {first.name!r} is of kind {kinds[0]!r} in some partitions and {kinds[1]!r} in others. "
            "Give it one type with astype."
        )
    if first.kind == "category":
        categories = sort_values({value for column in columns for value in column.categories or ()})
        check_limit(len(categories), MAX_CATEGORIES, f"categories in column {first.name!r}")
        return attrs.evolve(first, categories=tuple(categories))
    if any(column.categories != first.categories for column in columns):
        raise ValueError(
            f"The ordered column {first.name!r} has different categories in different partitions, so their "
            "order is unknown. Give it one CategoricalDtype with astype."
        )
    return attrs.evolve(first, was_text=any(column.was_text for column in columns))
