"""Runs every example, every Python block of the docs, and every docstring, each in an empty folder."""

import doctest
import importlib
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from sklearn.base import BaseEstimator

import ensemble_kit
from tests.real_data import data_path

ROOT = Path(__file__).parents[1]
PACKAGE = Path(ensemble_kit.__file__).parent

#: Examples that print a score for each model: the models that are meant to lose, and those meant to win.
LESSONS = {
    "adaboost": (["Test accuracy after round 1"], ["Test accuracy after round 100"]),
    "adaboost_regression": (["One tree"], ["AdaBoost"]),
    "auto_ensemble": (["Default boosting"], ["The blend"]),
    "bagging": (["One tree"], ["50 trees"]),
    "custom_learner": (["Alone"], ["Bagged", "Boosted"]),
    "fast_learner": (["Straight lines"], ["Boosted splines"]),
    "dart": (["Without dropout"], ["With dropout"]),
    "logitboost": (["One round"], ["Twenty rounds"]),
    "real_adaboost": (["Discrete"], ["Real"]),
    "rotation_forest": (["Bagging"], ["Rotation forest"]),
    "different_algorithms": (["logistic", "neighbours", "tree"], ["majority vote", "stacking"]),
    "different_rows": (["One tree on all rows", "One tree on one part"], ["The mean of all ten"]),
    "ranking": (["NDCG at 5 after one round"], ["NDCG at 5 in the end"]),
    "different_settings": (["leaves of 1", "leaves of 5", "leaves of 20"], ["their mean", "stacking"]),
}
QUOTES = {
    "worked_five_points": "[ 2.56198199 -2.56198199]",
    "worked_eleven_points": "0.4904 after one round and 0.1055 after four",
    "outliers": "cheque",
    "worked_horse_colic": "Training AUC 0.8587",
}


@pytest.fixture(autouse=True)
def headless_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_shows_what_it_sets_out_to(script, monkeypatch, capsys):
    arguments = [str(data_path("files"))] if script.stem == "worked_horse_colic" else []
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out

    assert printed
    assert QUOTES.get(script.stem, "") in printed
    assert all(Path(name).stat().st_size for name in re.findall(r"Wrote (\S+\.png)", printed))
    if script.stem in LESSONS:
        scores = dict(re.findall(r"^(.+): .*?(\d\.\d+)$", printed, re.MULTILINE))
        losers, winners = ([float(scores[name]) for name in names] for names in LESSONS[script.stem])
        assert max(losers) < min(winners)
    percentages = [float(number) for number in re.findall(r"([\d.]+)%", printed)]
    if script.stem == "prediction_intervals":
        assert percentages == pytest.approx([90] * 3, abs=3)
    if script.stem == "rusboost":
        assert percentages[2] > percentages[0] + 20
    if script.stem == "wrong_labels":
        adaboost, *others = percentages[2:7:2]
        assert adaboost > 2 * max(others)


def python_blocks(page):
    """Each block, moved down to its own line of the page so that a traceback points there."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda path: path.name)
def test_the_code_on_a_page_runs(page, monkeypatch):
    main = type(sys)("__main__")  # As in a script, so that classes defined on the page can be pickled.
    monkeypatch.setitem(sys.modules, "__main__", main)
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), vars(main))


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_links_on_a_page_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)\s]*\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_guide_names_every_setting():
    guide = "".join(
        (ROOT / f"docs/{page}.md").read_text(encoding="utf-8") for page in ("algorithms", "tasks")
    )
    kinds = [kind for kind in vars(ensemble_kit).values() if isinstance(kind, type)]
    settings = {name for kind in kinds if issubclass(kind, BaseEstimator) for name in kind().get_params()}
    assert len(settings) > 40
    assert {name for name in settings if f"`{name}`" not in guide} == set()


@pytest.mark.parametrize(
    "module",
    [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(PACKAGE.rglob("*.py"))
        if re.search(r"^ *>>> ", path.read_text(encoding="utf-8"), re.MULTILINE)
    ],
)
def test_the_examples_in_docstrings_give_what_they_show(module):
    result = doctest.testmod(importlib.import_module(module), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert result.attempted
    assert not result.failed
