import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from rich.console import Console
from sklearn import datasets
from sklearn.naive_bayes import GaussianNB

import ensemble_kit as ek
from ensemble_kit.analysis.comparison import compare
from ensemble_kit.analysis.display import text

X, y = datasets.make_classification(120, 4, random_state=0)
AWKWARD = "[red]<b>$\\x$ \x1b[2J"
ANALYSES = [
    *("importances", "effects", "roc", "calibration", "thresholds", "confusion", "suspects", "error_curves"),
    *("bias_variance", "diversity", "label_noise", "hard_rows", "decision_regions", "member"),
]


@pytest.fixture(scope="module")
def awkward():
    table = pd.DataFrame(X, columns=[f"{AWKWARD}{position}" for position in range(4)])
    models = {AWKWARD: ek.AdaBoostClassifier(n_estimators=5), "_bayes": GaussianNB()}
    return compare(table, np.array(["$a^$", AWKWARD])[y], models, cv=2)


@pytest.mark.parametrize("analysis", [None, *ANALYSES])
def test_names_stay_text_in_the_terminal_the_notebook_and_the_axes_given(awkward, analysis):
    shown = getattr(awkward, analysis)() if analysis else awkward
    assert "\x1b" not in str(shown)
    assert "<b>" not in shown._repr_html_()
    figure, open_figures = Figure(), pyplot.get_fignums()
    ax = figure.add_subplot()
    assert shown.plot(ax=ax) is ax
    assert ax.has_data()
    figure.savefig(io.BytesIO(), format="svg")  # This raises if a name is read as mathematics.
    assert pyplot.get_fignums() == open_figures


def test_rich_markup_in_a_name_is_printed_as_it_is(awkward):
    console = Console(file=io.StringIO(), width=120)
    console.print(awkward)
    assert "[red]<b>$\\x$ \\x1b[2J" in console.file.getvalue()
    assert "[red]&lt;b&gt;" in awkward._repr_html_()


def test_without_axes_each_panel_gets_its_own(awkward):
    pyplot.switch_backend("agg")
    axes = awkward.decision_regions().plot()
    assert [ax.get_title("left") for ax in axes][1:] == ["_bayes"]
    pyplot.close(axes[0].figure)


@pytest.mark.parametrize("width", [40, 80])
def test_a_narrow_terminal_cuts_no_number(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    result = compare(X, y, {"gradient_boosting": GaussianNB()})
    assert max(map(len, str(result).splitlines())) <= width
    for score in result.scores["gradient_boosting"].values():
        assert f"{score.mean():.3f}±" in str(result)


def test_progress_is_shown_only_to_a_terminal(monkeypatch, capfd):
    compare(X, y, [GaussianNB()]).bias_variance()
    assert capfd.readouterr() == ("", "")

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    compare(X, y, [GaussianNB()])
    assert "10/10" in sys.stderr.getvalue()


def test_printing_a_comparison_does_not_import_matplotlib():
    program = """
import sys
from sklearn.dummy import DummyClassifier
from ensemble_kit import compare
print(compare([[0]] * 10, [0, 1] * 5, [DummyClassifier()]))
sys.exit("matplotlib" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("value", "words"),
    [(0.87349, "0.873"), (44459.2, "44,459"), (3.14159, "3.142"), (2.5e-9, "2.50e-09"), (np.nan, "-")],
)
def test_numbers_keep_about_the_same_digits_at_any_scale(value, words):
    assert text.number(value) == words
