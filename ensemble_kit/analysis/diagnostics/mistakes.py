"""Where a model goes wrong on held-out rows: the classes that it confuses, or its residuals."""

from functools import partial

import numpy as np
import pandas as pd

from ensemble_kit.analysis.diagnostics import study
from ensemble_kit.analysis.display import plots, text
from ensemble_kit.analysis.evaluation.results import Results

MAX_CLASSES_DRAWN = 10
MAX_DOTS = 2_000
N_BANDS = 5


def confusion(results: Results, name: str) -> study.Study:
    problem, rows = results.problem, results.held_out
    if not problem.classifies:
        raise study.NotApplicable("Only classes can be confused. For regression, see the residuals.")
    classes = problem.classes
    totals = np.zeros((len(classes), len(classes)))
    np.add.at(totals, (rows.y, results.held_out_predictions(name)), rows.weights)
    frame = pd.DataFrame(totals, pd.Index(classes, name="true"), pd.Index(classes, name="predicted"))
    mistakes = totals - np.diag(np.diag(totals))
    true, predicted = np.unravel_index(mistakes.argmax(), mistakes.shape)
    finding = f"{name} got every held-out row right."
    if mistakes.any():
        finding = (
            f"The commonest mistake of {name} is to take class {text.quoted(classes[true])} for "
            f"{text.quoted(classes[predicted])}, which it does with "
            f"{mistakes[true, predicted] / totals[true].sum():.1%} of that class."
        )
    involved = mistakes.sum(axis=0) + mistakes.sum(axis=1)
    drawn = np.sort(np.argsort(-involved, kind="stable")[:MAX_CLASSES_DRAWN])
    counts, shares = (part.iloc[drawn, drawn] for part in (frame, frame.div(frame.sum(axis=1), axis=0)))
    unit = "their weight" if rows.is_weighted else "their number"
    only = f" The {len(drawn)} classes with most mistakes are drawn." if len(drawn) < len(classes) else ""
    return study.Study(
        title="Classes that get confused",
        finding=finding,
        method=(
            f"Each line shows how the held-out rows of one class were predicted: {unit}, and their share "
            f"of the line.{only}"
        ),
        frame=frame if (totals % 1).any() else frame.astype(int),
        table=None,
        panels=[
            plots.Panel(
                partial(_draw_confusion, counts, shares), inches=(4.6, min(4.6, 1.7 + 0.45 * len(drawn)))
            )
        ],
    )


def _draw_confusion(counts: pd.DataFrame, shares: pd.DataFrame, ax: plots.Axes) -> None:
    ax.pcolormesh(
        *[np.arange(len(shares))] * 2,
        shares.fillna(0),
        cmap="Blues",
        vmin=-0.05,
        vmax=1.1,
        edgecolors="white",
    )
    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        if share > 0:
            count = counts.iloc[row, column]
            words = f"{count:,.0f}" if count >= 10 else f"{count:.2g}"
            words += "\n<1%" if share < 0.005 else f"\n{share:.0%}"
            color = "white" if share > 0.6 else plots.INK
            size = plots.FONT_SIZE - (0 if len(shares) <= 6 else 2.5)
            ax.text(column, row, words, ha="center", va="center", color=color, fontsize=size)
    plots.name_rows(ax, (text.printable(name, 14) for name in shares.index))
    labels = [plots.label(name, 14) for name in shares.columns]
    crowded = len(labels) * max(map(len, labels)) > 36
    ax.set_xticks(range(len(labels)), labels, rotation=40 * crowded, ha="right" if crowded else "center")
    plots.style(ax, "predicted", "true", grid=None)
    ax.spines[:].set_visible(False)


def residuals(results: Results, name: str) -> study.Study:
    if results.problem.classifies:
        raise study.NotApplicable("Residuals are for regression. For classes, see the confusion.")
    rows, predicted = results.held_out, results.held_out_predictions(name)
    each = pd.DataFrame({"predicted": predicted, "residual": rows.y - predicted, "weight": rows.weights})
    each = each.sort_values("predicted", kind="stable")

    def quantile(values: pd.Series, share: float) -> float:
        return np.quantile(values, share, weights=each.loc[values.index, "weight"], method="inverted_cdf")

    bands = [each.iloc[part] for part in np.array_split(np.arange(len(each)), min(N_BANDS, len(each)))]
    frame = pd.DataFrame(
        [
            [
                *np.average(band[["predicted", "residual"]], weights=band["weight"], axis=0),
                *(quantile(band["residual"], share) for share in (0.05, 0.95)),
            ]
            for band in bands
        ],
        columns=["predicted", "mean_residual", "5%", "95%"],
    )
    misses = each["residual"].abs()
    show = partial(text.number, like=misses.max() if not quantile(misses, 0.9) else quantile(misses, 0.9))
    finding = (
        f"Half the predictions of {name} are within {show(quantile(misses, 0.5))} of the truth, "
        f"and nine in ten within {show(quantile(misses, 0.9))}."
    )
    widths = frame["95%"] - frame["5%"]
    if widths.iloc[-1] > 2 * widths.iloc[0] > 0:
        finding += (
            f" Errors spread {widths.iloc[-1] / widths.iloc[0]:,.1f} times as widely for the highest "
            "predictions as for the lowest."
        )
    dots = each.iloc[results.problem.random().permutation(len(each))[:MAX_DOTS]]
    return study.Study(
        title="Residuals",
        finding=finding,
        method=(
            f"A residual is the truth minus the held-out prediction. The {len(each):,} rows are cut into "
            f"{len(frame)} equal bands by prediction, and up to {MAX_DOTS:,} are drawn. A mean far from "
            "zero is a pattern that the model has missed."
        ),
        frame=frame,
        table=study.tabulate(frame.set_index("predicted").rename(index=show), [show] * 3, n_text_columns=0),
        panels=[plots.Panel(partial(_draw_residuals, dots, frame), inches=(4.6, 3.7))],
    )


def _draw_residuals(dots: pd.DataFrame, frame: pd.DataFrame, ax: plots.Axes) -> None:
    ax.axhline(0, color=plots.MUTED, linewidth=0.9)
    ax.scatter(
        dots["predicted"], dots["residual"], s=7, color=plots.ACCENT, alpha=0.3, linewidths=0, rasterized=True
    )
    bands = ax.vlines(frame["predicted"], frame["5%"], frame["95%"], color="#d55e00", linewidth=1.2)
    (means,) = ax.plot(frame["predicted"], frame["mean_residual"], color="#d55e00", marker="o", markersize=4)
    ax.locator_params(axis="x", nbins=5)
    plots.style(ax, "predicted", "truth minus prediction")
    plots.legend(ax, {"mean of a band": means, "5% to 95%": bands})
