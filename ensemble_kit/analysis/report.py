"""The comparison and all its analyses as one page, which needs no other file, no script and no network."""

from collections.abc import Callable
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element

import attrs

from ensemble_kit.analysis.contest import verdict
from ensemble_kit.analysis.contest.fitting import describe_error
from ensemble_kit.analysis.contest.score_plot import score_panel
from ensemble_kit.analysis.contest.significance import CONFIDENCE
from ensemble_kit.analysis.contest.standings import Standings
from ensemble_kit.analysis.display import markup, text
from ensemble_kit.analysis.display.markup import element
from ensemble_kit.analysis.study import NotApplicable, Study

CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# A figure wider than this cannot share a line with its text, or shrink to fit a phone.
WIDE_INCHES = 4.6

Analysis = Callable[[], Study]


@attrs.frozen
class Contents:
    """The analyses of each part of the page, not yet run."""

    suspects: Analysis
    findings: list[Analysis]
    causes: list[Analysis]


def page(standings: Standings, contents: Contents, command: str) -> str:
    omitted: list[str] = []

    def run(analyses: list[Analysis]) -> list[Study]:
        studies = []
        for analysis in analyses:
            name = analysis.__name__.replace("_", " ").capitalize()
            try:
                studies.append(analysis())
            except NotApplicable as reason:
                omitted.append(f"{name}: {reason}")
            except (
                Exception
            ) as error:  # Analyses call the user's models, and one failure must not cost the page.
                omitted.append(f"{name} failed: {describe_error(error)}")
        return studies

    suspects, findings, causes = run([contents.suspects]), run(contents.findings), run(contents.causes)
    alarms = [each for each in suspects if each.table]
    findings = [*alarms, *findings] if alarms else [*findings, *suspects]
    parts = {
        "found": (f"What {standings.best} found", [_article(each) for each in findings]),
        "reproduce": ("Run it again", _reproduction(standings, command)),
        "why": ("Why the scores differ", [_article(each) for each in causes]),
        "omitted": ("Not in this report", [element("p", reason, class_="method") for reason in omitted]),
    }
    parts = {anchor: part for anchor, part in parts.items() if part[1]}
    header = element(
        "header",
        element("p", "Model comparison", class_="kicker"),
        element("h1", verdict.headline(standings)),
        element("p", " ".join(filter(None, [verdict.setting(standings), verdict.advice(standings)]))),
        *(
            element("p", note, class_="alarm")
            for note in [*(a.finding for a in alarms), *verdict.notes(standings)]
        ),
        element("nav", *(element("a", title, href=f"#{anchor}") for anchor, (title, _) in parts.items())),
    )
    sections = [element("section", element("h2", title), *body, id=a) for a, (title, body) in parts.items()]
    body = element("body", element("main", header, _scores(standings), *sections))
    return "<!DOCTYPE html>\n" + markup.serialise(element("html", _head(standings), body, lang="en"))


def _head(standings: Standings) -> Element:
    style = Element("style")
    style.text = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    return element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", content=CONTENT_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", f"Model comparison: {text.listing(standings.ranking, at_most=3)}"),
        style,
    )


def _scores(standings: Standings) -> Element:
    metric = standings.metric.name
    rows = []
    for name in [*standings.ranking[1:], standings.baseline]:
        lead = standings.lead_over(name)
        if lead.p_value >= 0:
            clear = "yes" if lead.is_significant else "no"
            rows.append(
                [name, verdict.with_margin(standings, lead, metric), text.p_value(lead.p_value), clear]
            )
    test = (
        "allows for the overlap between folds"
        if len(standings.problem.folds) > 1
        else "resamples the test rows"
    )
    leads = element(
        "div",
        element("h3", f"The lead of {standings.best}"),
        markup.table(text.Table(["over", metric, "paired test", "clear"], rows)),
        element(
            "p", f"A lead is clear if p < {1 - CONFIDENCE:.2f} in a t-test that {test}.", class_="method"
        ),
    )
    figure = element("figure", markup.image(score_panel(standings, None), f"The {metric} of each model."))
    return element(
        "section",
        markup.table(verdict.score_table(standings)),
        element("p", verdict.legend(standings), class_="method"),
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


def _reproduction(standings: Standings, command: str) -> list[Element]:
    code = Element("code")
    code.text = "\n".join(map(text.printable, command.split("\n")))
    settings = text.Table(
        ["model", "settings"], [list(pair) for pair in verdict.settings(standings).items()], 2
    )
    return [element("pre", code), element("div", markup.table(settings), class_="settings")]


def python_call(arguments: dict[str, Any]) -> str:
    """The call to `compare` with these arguments. Data stands under the names of the parameters."""

    def source(name: str, value: Any) -> str:
        if name == "models":
            entries = "".join(
                f"        {key!r}: {verdict.source_of(model)},\n" for key, model in value.items()
            )
            return f"{{\n{entries}    }}"
        if name == "estimator" or hasattr(value, "get_n_splits"):
            return verdict.source_of(value)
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
