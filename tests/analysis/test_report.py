"""The report, as text and in a real browser."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from selenium import webdriver
from sklearn import datasets
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

from ensemble_kit.analysis.comparison import compare

MARKUP = '<script>document.title="run"</script><img src=x>'
COMMAND = "ensemble-kit compare 'a <b>.csv' --report report.html"
SHARED_TITLES = [
    "Error as members are added",
    "Bias and variance",
    "How much members disagree",
    "When training labels are wrong",
    "The rows that AdaBoost weighs most",
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    X, y = datasets.make_moons(160, noise=0.3, random_state=0)
    colors = np.random.default_rng(0).choice(["red", "緑", MARKUP], len(X))
    table = pd.DataFrame(
        {MARKUP: X[:, 0], "a_very_long_name_" * 8: X[:, 1], "color": colors, "id": range(len(X))}
    )
    result = compare(table, np.array(["$1 & $2", MARKUP])[y], n_estimators=6, cv=3)
    path = tmp_path_factory.mktemp("report") / "report.html"
    result.to_html(path, command=COMMAND)
    return result, path


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"]
    for flag in ["headless", "no-first-run", *(f"disable-{feature}" for feature in quiet)]:
        options.add_argument(f"--{flag}")
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


def visit(browser, path, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(path.as_uri())
    return lambda selector, value: browser.execute_script(
        f"return [...document.querySelectorAll(arguments[0])].map(e => {value})", selector
    )


def test_the_page_opens_with_its_finding_and_what_the_best_model_found_comes_first(browser, report):
    result, path = report
    each = visit(browser, path, 1280)
    assert each("h1", "e.innerText") == [result.finding]
    assert each("h2", "e.innerText") == [f"What {result.best} found", "Run it again", "Why the scores differ"]
    assert each("#why h3", "e.innerText") == [*SHARED_TITLES, "Decision regions", "One member"]
    assert {"Features that matter", "ROC curve", "Calibration"} < set(each("#found h3", "e.innerText"))
    assert each("pre", "e.innerText") == [COMMAND]
    assert '"id" looks like an identifier' in each("header .alarm", "e.innerText")[0]
    assert all(each("nav a", "document.querySelector(e.hash) !== null"))


def test_the_page_loads_nothing_else_and_the_users_markup_stays_text(browser, report):
    each = visit(browser, report[1], 1280)
    assert each("script, link, iframe, object", "e.tagName") == []
    assert all(each("img", "e.src.startsWith('data:') && e.naturalWidth > 0 && e.alt.length > 0"))
    assert MARKUP in each("td", "e.innerText")
    assert browser.get_log("browser") == []


@pytest.mark.parametrize("width", [360, 768, 1280])
def test_nothing_spills_off_the_page_or_shrinks_past_reading(browser, report, width):
    each = visit(browser, report[1], width)
    assert each("html", "e.scrollWidth <= e.clientWidth") == [True]
    assert min(each("img", "e.clientWidth / e.getAttribute('width')")) > 0.65
    beside = each(".beside figure", "e.offsetLeft > e.previousSibling.offsetLeft")
    assert set(beside) == {width == 1280}
    if width == 1280:
        assert not any(each(".scrolls", "e.scrollWidth > e.clientWidth"))


def test_a_regression_report_has_residuals_and_every_cause(tmp_path):
    X, y = datasets.make_friedman1(120, 5, random_state=0)
    compare(X, y, n_estimators=4, cv=2).to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert {"Residuals", "One member", *SHARED_TITLES} < set(re.findall("<h3>(.*?)</h3>", page))
    assert "Not in this report" not in page


def test_the_call_in_the_report_reproduces_it_and_what_is_left_out_is_explained(tmp_path):
    X, y = datasets.make_friedman1(60, 5, random_state=0)
    sample_weight = np.arange(60) + 1
    settings = {"cv": KFold(3), "scoring": ["mae", "r2"], "sample_weight": sample_weight, "random_state": 7}
    result = compare(X, y, {"ridge": Ridge(alpha=3)}, **settings)
    result.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    call = re.search(r"<code>(.*)\.to_html", page, re.DOTALL).group(1)
    again = eval(call, globals(), locals())
    assert again.to_dict() == result.to_dict()
    assert "Hard rows: None of the models that" in page


def test_a_missing_folder_is_named_and_an_interrupted_report_leaves_the_old_one(tmp_path):
    class Interrupted(GaussianNB):
        def fit(self, X, y):
            if len(y) < 60:  # Only the analyses refit on so few rows.
                raise KeyboardInterrupt
            return super().fit(X, y)

    result = compare(*datasets.make_moons(100, random_state=0), [Interrupted()])
    with pytest.raises(FileNotFoundError, match="no folder"):
        result.to_html(tmp_path / "absent" / "report.html")
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        result.to_html(tmp_path / "report.html")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
