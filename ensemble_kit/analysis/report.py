"""The comparison and all its analyses as one page, which needs no other file, no script and no network."""

from collections.abc import Callable
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element

import attrs

from ensemble_kit.analysis.diagnostics.study import NotApplicable, Study
from ensemble_kit.analysis.display import markup, text
from ensemble_kit.analysis.display.markup import element
from ensemble_kit.analysis.evaluation import summary
from ensemble_kit.analysis.evaluation.fitting import describe_error
from ensemble_kit.analysis.evaluation.results import Results
from ensemble_kit.analysis.evaluation.score_plot import score_panel
from ensemble_kit.analysis.evaluation.significance import CONFIDENCE

CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# A figure wider than this cannot share a line with its text, or shrink to fit a phone.
WIDE_INCHES = 4.6

Analysis = Callable[[], Study]


@attrs.frozen
class Contents:
    """The analyses of each part of the page, not yet run."""

    leakage: Analysis
    findings: list[Analysis]
    differences: list[Analysis]


def page(results: Results, contents: Contents, command: str) -> str:
    omitted: list[str] = []

    def run(analyses: list[Analysis]) -> list[Study]:
        studies = []
        for analysis in analyses:
            name = analysis.__name__.replace("_", " ").capitalize()
            try:
                studies.append(analysis())
            except NotApplicable as reason:
                omitted.append(f"{name}: {reason}")
            except Exception as error:  # One failure of a user's model must not cost the page.
                omitted.append(f"{name} failed: {describe_error(error)}")
        return studies

    leakage, findings, differences = (
        run([contents.leakage]),
        run(contents.findings),
        run(contents.differences),
    )
    alarms = [each for each in leakage if each.table]
    findings = [*alarms, *findings] if alarms else [*findings, *leakage]
    parts = {
        "found": (f"What {results.best} found", [_article(each) for each in findings]),
        "reproduce": ("Run it again", _reproduction(results, command)),
        "why": ("Why the scores differ", [_article(each) for each in differences]),
        "omitted": ("Not in this report", [element("p", reason, class_="method") for reason in omitted]),
    }
    parts = {anchor: part for anchor, part in parts.items() if part[1]}
    header = element(
        "header",
        element("p", "Model comparison", class_="kicker"),
        element("h1", summary.headline(results)),
        element("p", " ".join(filter(None, [summary.setting(results), summary.advice(results)]))),
        *(
            element("p", note, class_="alarm")
            for note in [*(a.finding for a in alarms), *summary.notes(results)]
        ),
        element("nav", *(element("a", title, href=f"#{anchor}") for anchor, (title, _) in parts.items())),
    )
    sections = [element("section", element("h2", title), *body, id=a) for a, (title, body) in parts.items()]
    body = element("body", element("main", header, _scores(results), *sections))
    return "<!DOCTYPE html>\n" + markup.serialise(element("html", _head(results), body, lang="en"))


def _head(results: Results) -> Element:
    style = Element("style")
    style.text = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", content=CONTENT_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", f"Model comparison: {text.listing(results.ranking, at_most=3)}"),
        style,
    )


def _scores(results: Results) -> Element:
    metric = results.metric.name
    rows = []
    for name in [*results.ranking[1:], results.baseline]:
        lead = results.lead_over(name)
        if lead.p_value >= 0:
            clear = "yes" if lead.is_significant else "too few folds" if results.has_too_few_folds else "no"
            rows.append([name, summary.with_margin(results, lead, metric), text.p_value(lead.p_value), clear])
    test = (
        "allows for the overlap between folds"
        if len(results.problem.folds) > 1
        else "resamples the test rows"
    )
    leads = element(
        "div",
        element("h3", f"The lead of {results.best}"),
        markup.table(text.Table(["over", metric, "paired test", "clear"], rows)),
        element(
            "p", f"A lead is clear if p < {1 - CONFIDENCE:.2f} in a t-test that {test}.", class_="method"
        ),
    )
    figure = element("figure", markup.image(score_panel(results, None), f"The {metric} of each model."))
    return element(
        "section",
        markup.table(summary.score_table(results)),
        element("p", summary.legend(results), class_="method"),
        element("article", leads if rows else None, figure, class_="pair"),
        id="scores",
    )


def _article(study: Study) -> Element:
    images = [markup.image(panel, f"{panel.title or study.title}. {study.finding}") for panel in study.panels]
    layout = "gallery" if len(images) > 1 else "wide" if study.panels[0].inches[0] > WIDE_INCHES else "beside"
    return element(
        "article",
        element("div", element("h3", study.title), element("p", study.finding), class_="finding"),
        element("figure", *images, class_="scrolls" if layout == "wide" else ""),
        element(
            "div",
            markup.table(study.table) if study.table else None,
            element("p", study.method, class_="method"),
            class_="detail",
        ),
        class_=layout,
    )


def _reproduction(results: Results, command: str) -> list[Element]:
    code = Element("code")
    code.text = "\n".join(map(text.printable, command.split("\n")))
    settings = text.Table(
        ["model", "settings"], [list(pair) for pair in summary.settings(results).items()], 2
    )
    return [element("pre", code), element("div", markup.table(settings), class_="settings")]


def python_call(arguments: dict[str, Any]) -> str:
    """The call to `compare` with these arguments. Data stands under the names of the parameters."""

    def source(name: str, value: Any) -> str:
        if name == "models":
            entries = "".join(
                f"        {key!r}: {summary.source_of(model)},\n" for key, model in value.items()
            )
            return f"{{\n{entries}    }}"
        if name == "estimator" or hasattr(value, "get_n_splits"):
            return summary.source_of(value)
        if name == "test":
            return f"({', '.join(['X_test', 'y_test', 'sample_weight_test'][: len(value)])})"
        names_only = (
            name == "scoring" and isinstance(value, list | tuple) and all(isinstance(v, str) for v in value)
        )
        return repr(value) if names_only or isinstance(value, str | int) else name

    given = [
        "X",
        "y",
        *(f"{name}={source(name, value)}" for name, value in arguments.items() if value is not None),
    ]
    call = f"compare({', '.join(given)})"
    if len(call) > 80 or "\n" in call:
        call = "compare(\n" + "".join(f"    {argument},\n" for argument in given) + ")"
    return f'{call}.to_html("report.html")'
