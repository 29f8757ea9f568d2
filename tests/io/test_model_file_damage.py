"""Files that are damaged by accident, and files that are altered and then given a matching checksum."""

import copy
import io
import os
import pickle
import random
import struct
import zipfile
from pathlib import Path

import attrs
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import ensemble_kit as ek
from ensemble_kit.core.committee import Committee
from ensemble_kit.data.encoding import N_STATISTIC_LEVELS
from ensemble_kit.io.model_file import ModelFileError
from ensemble_kit.io.saving.container import FORMAT_VERSION, read_container, write_container
from ensemble_kit.io.saving.writer import describe
from tests.estimators import answers
from tests.mixed_table import mixed_table, new_rows

X, Y = mixed_table(120)
NEW = new_rows(140)
SAVED = sorted(Path(__file__).with_name("saved_models").glob(f"format_{FORMAT_VERSION}/*.model"))
N_TRIALS = int(os.environ.get("ENSEMBLE_KIT_FUZZ_TRIALS", "60"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.model"


def forest():
    return ek.RandomForestClassifier(n_estimators=2, random_state=0).fit(X, Y > 0)


def write(path, description, chunks):
    with open(path, "wb") as file:
        write_container(file, description, chunks)


def assert_refused(path, cause, **keywords):
    with pytest.raises(ModelFileError, match=f"Cannot load .*saved.model: .*({cause})"):
        ek.load(path, **keywords)


def test_every_truncation_and_every_changed_byte_is_noticed(path):
    ek.save(ek.DecisionStump().fit([[0], [1]], [0, 1]), path)
    whole = path.read_bytes()
    for position in range(len(whole)):
        path.write_bytes(whole[:position])
        assert_refused(path, "truncated" if position else "not an ensemble_kit model")
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        assert_refused(path, "checksum" if position >= 28 else "not an|newer|truncated|oversized|checksum")


def test_a_newer_an_oversized_and_a_foreign_file_are_each_named(path):
    ek.save(forest(), path)
    whole = path.read_bytes()
    for content, cause in [
        (whole[:8] + struct.pack("<I", FORMAT_VERSION + 1) + whole[12:], "newer format.*Upgrade"),
        (whole + b"\0", "oversized"),
        (whole[:12] + struct.pack("<Q", 2**60) + whole[20:], "oversized"),
        (pickle.dumps(forest()), "pickle"),
    ]:
        path.write_bytes(content)
        assert_refused(path, cause)


def with_split(tree, field, value, number=-1):
    splits = tree.splits.copy()
    splits[field][number] = value
    return attrs.evolve(tree, splits=splits)


def with_encoding(tree, **changes):
    return attrs.evolve(tree, encoding=attrs.evolve(tree.encoding, **changes))


@pytest.mark.parametrize(
    ("alter", "cause"),
    [
        (lambda t: with_split(t, "node", -1), "do not form a tree"),
        (lambda t: with_split(t, "node", 0), "do not form a tree"),
        (lambda t: with_split(t, "node", 2 * len(t.splits)), "do not form a tree"),
        (lambda t: with_split(t, "column", -1), "columns are out of range"),
        (lambda t: with_split(t, "column", len(t.encoding.features)), "columns are out of range"),
        (lambda t: with_split(t, "threshold", np.nan), "threshold is NaN"),
        (lambda t: attrs.evolve(t, sets=np.append(t.sets, np.uint32(0))), "sets have the wrong"),
        (lambda t: with_encoding(t, frequent_codes={0: np.zeros(3, np.uint16)}), "pool is for no column"),
        (
            lambda t: with_encoding(
                t, frequent_codes={c: p[1:] for c, p in t.encoding.frequent_codes.items()}
            ),
            "differ",
        ),
        (lambda t: attrs.evolve(t, value_rows=t.value_rows + len(t.values) - 1), "value rows are out"),
        (lambda t: attrs.evolve(t, value_rows=t.value_rows[1:]), "value rows have the wrong"),
        (lambda t: attrs.evolve(t, value_rows=None), "values have the wrong"),
        (lambda t: attrs.evolve(t, values=t.values[:, :1]), "1 outputs, not 2"),
        (lambda t: attrs.evolve(t, values=t.values + np.inf), "not finite"),
        (lambda t: attrs.evolve(t, leaf_weights=t.leaf_weights[1:]), "leaf weights"),
        (lambda t: with_encoding(t, features=t.encoding.features + 1), "features are not in order"),
        (lambda t: with_encoding(t, features=np.arange(len(t.encoding.features))), "differ in their columns"),
        (lambda t: with_encoding(t, is_set=t.encoding.is_set[1:]), "set columns"),
        (lambda t: with_encoding(t, statistics={}), "differ in their columns"),
        (
            lambda t: with_encoding(t, statistics={c: g[1:] for c, g in t.encoding.statistics.items()}),
            "differ",
        ),
        (
            lambda t: with_encoding(
                t, statistics={c: g + N_STATISTIC_LEVELS for c, g in t.encoding.statistics.items()}
            ),
            "statistics are out",
        ),
    ],
)
def test_each_wrong_index_or_shape_is_named(alter, cause, path, monkeypatch):
    monkeypatch.setattr("ensemble_kit.io.saving.writer.check_object", lambda value: None)
    model = forest()
    first, second = model.committee_.members
    model.committee_ = Committee((first, alter(second)), model.committee_.weights)
    write(path, *describe(model))
    assert_refused(path, cause)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ({"array": ["<f8", [10**12], "C"]}, "larger than what is left"),
        ({"array": ["|O", [1], "C"]}, "unknown type"),
        ({"array": ["<U0", [10**12], "C"]}, "unknown type"),
        ({"objects": [[10**12], []]}, "no valid shape"),
        ({"array": ["<f8", [10**12, 0], "C"]}, "no valid shape"),
        ({"object": ["Data", {}]}, "unknown record"),
        ({"object": ["this.Unknown", {}]}, "trusted"),
        ({"enum": ["this.Unknown", "A"]}, "trusted"),
        ({"object": ["DecisionStump", {"predict": 1}]}, "would replace"),
        ({"object": ["DecisionStump", {}]}, "no fitted model"),
    ],
)
def test_a_description_cannot_claim_memory_or_import_a_module(node, cause, path):
    write(path, {"trust": [], "plugin_bytes": 0, "model": node}, [])
    assert_refused(path, cause)


def test_trust_is_needed_even_if_the_file_says_that_it_is_not(path):
    description, chunks = describe(ek.Encoded(Ridge()).fit(X, Y))
    write(path, description | {"trust": []}, chunks)
    assert_refused(path, "does not declare")
    assert_refused(path, "trusted=.*Ridge", trusted=[Path])


def test_compressed_plug_ins_are_not_unpacked(path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("schema.json", bytes(10**6))
    write(path, {"trust": [], "plugin_bytes": len(buffer.getvalue()), "model": None}, [buffer.getvalue()])
    assert_refused(path, "oversized", trusted=[Ridge])


def test_a_setting_that_is_newer_than_the_file_gets_its_default(path):
    description, chunks = describe(forest())
    del description["model"]["object"][1]["max_features"]
    write(path, description, chunks)
    assert ek.load(path).max_features == "sqrt"


def places(node):
    """Every (container, key) of a description."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def alter_description(description, chance):
    everywhere = list(places(description))
    (container, key), (other, other_key) = chance.choice(everywhere), chance.choice(everywhere)
    old, way = container[key], chance.randrange(4)
    if way == 0:
        del container[key]
    elif way == 1:
        container[key] = copy.deepcopy(other[other_key])
    elif way == 2 and type(old) is int:
        container[key] = old + chance.choice([-1, 1, 2**31, 2**64])
    else:
        container[key] = chance.choice([None, True, -1, 0, 0.5, "", "F", "<i8", "|u1", [], {}, {"shared": 0}])


def alter_bytes(data, chance):
    for _ in range(chance.choice([1, 1, 3])):
        at = chance.randrange(len(data))
        data[at] = chance.choice([0, 1, 127, 128, 255, (data[at] + 1) % 256, (data[at] - 1) % 256])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Altered numbers may overflow.
@pytest.mark.parametrize("source", SAVED, ids=lambda source: source.stem)
def test_a_fuzzed_file_is_refused_or_is_a_model_that_works(source, path):
    """Under NUMBA_BOUNDSCHECK=1, a kernel that left its arrays would raise IndexError."""
    chance, shape, n_refused = random.Random(source.stem), answers(ek.load(source), NEW).shape, 0
    for trial in range(N_TRIALS):
        with open(source, "rb") as file:
            description, data, _ = read_container(file)
        data = bytearray(data)
        alter_description(description, chance) if trial % 2 else alter_bytes(data, chance)
        write(path, description, [data])
        try:
            model = ek.load(path)
        except ModelFileError:
            n_refused += 1
            continue
        try:
            assert answers(model, NEW).shape == shape
            assert len(model.predict(NEW[:3])) == 3
            if hasattr(model, "expected_value_"):
                assert model.shap_values(NEW[:3]).shape[:2] == (3, 5)
        except (ValueError, TypeError) as error:  # It is a sound model, but of other columns or huge numbers.
            assert any(cause in str(error) for cause in ("Column ", "X lacks", "infinity")), error
    assert 0 < n_refused < N_TRIALS
