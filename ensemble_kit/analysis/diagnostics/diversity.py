"""How much the members of an ensemble disagree, and how much it gains on them."""

import itertools
from functools import partial

import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.diagnostics.members import member_predictions
from ensemble_kit.analysis.display import plots
from ensemble_kit.analysis.evaluation.fitting import predict
from ensemble_kit.analysis.evaluation.results import Results

MAX_MEMBERS = 20


def diversity(results: Results) -> study.Study:
    problem = results.problem
    tests = [problem.test_sample(fold) for fold in range(results.n_kept_folds)]
    pairs = []
    for name in results.finished:
        for fitted, test in zip(results.fitted(name), tests, strict=True):
            members = member_predictions(fitted, test, MAX_MEMBERS)
            errors = [study.error_of(member, test) for member in members]
            whole = study.error_of(predict(fitted, test), test)
            for a, b in itertools.combinations(range(len(members)), 2):
                distance = study.error_of(members[a], test, truth=members[b])
                pairs.append((name, distance, (errors[a] + errors[b]) / 2, whole))
    if not pairs:
        raise study.NotApplicable("No model here has two or more members that each predict the target.")
    each_pair = pd.DataFrame(pairs, columns=["model", "disagreement", "member_error", "ensemble_error"])
    frame = each_pair.groupby("model", sort=False).mean()

    show = study.error_format(problem, frame["ensemble_error"].median())
    name = (frame["member_error"] - frame["ensemble_error"]).idxmax()
    disagreement, alone, together = map(show, frame.loc[name])
    differ = f"disagree on {disagreement} of rows" if problem.classifies else f"differ by {disagreement}"
    return study.Study(
        title="How much members disagree",
        finding=(
            f"Two members of {name} typically {differ}. Their {study.error_name(problem)} is {alone} alone, "
            f"and the whole ensemble's is {together}."
        ),
        method=(
            "An ensemble beats its members only where they make different mistakes. Each dot is a pair "
            f"among up to {MAX_MEMBERS} members, on {sum(map(len, tests)):,} held-out rows in all; the "
            "diamond is the whole ensemble. Only ensembles whose members each predict the target are "
            "shown: those of gradient boosting predict corrections."
        ),
        frame=frame,
        table=study.tabulate(frame, [show] * 3),
        panels=[plots.Panel(partial(_draw, each_pair, frame, results), inches=(4.6, 3.6))],
    )


def _draw(each_pair: pd.DataFrame, frame: pd.DataFrame, results: Results, ax: plots.Axes) -> None:
    colors, markers = plots.colors_of(results.models), {}
    for name, disagreement, alone, together in frame.itertuples():
        own = each_pair[each_pair["model"] == name]
        own = own.iloc[:: int(np.ceil(len(own) / 200))]
        color = colors[name]
        ax.scatter(own["disagreement"], own["member_error"], s=9, color=color, alpha=0.35, linewidths=0)
        ax.plot([disagreement] * 2, [alone, together], color=color, linewidth=1.2)
        markers[name] = ax.scatter(
            disagreement, together, s=55, marker="D", color=color, edgecolors="white", zorder=3
        )
    classifies = results.problem.classifies
    difference = "rows on which two members disagree" if classifies else "RMS difference between two members"
    ax.locator_params(axis="x", nbins=5)
    plots.style(ax, difference, study.error_name(results.problem))
    if classifies:
        plots.in_percent(ax.xaxis, ax.yaxis)
    plots.legend(ax, markers)
