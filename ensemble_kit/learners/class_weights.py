"""Class weights that belong to one member, and not to the whole ensemble."""

from typing import TYPE_CHECKING

import attrs
import numpy as np

from ensemble_kit.data.dataset import Data
from ensemble_kit.data.validation import InputValidator
from ensemble_kit.learners.tree_trainer import TreeTrainer
from ensemble_kit.protocols import Task
from ensemble_kit.trees.tree import Tree

if TYPE_CHECKING:
    from ensemble_kit.learners.tree import DecisionTreeClassifier


def reweighted(task: Task, factors: np.ndarray) -> Task:
    """The task with each row's weight multiplied, and their sum the same. A factor of 0 leaves a row out."""
    drawn = task.weights if task.counts is None else task.weights * task.counts
    if not (total := (drawn * factors).sum()):
        raise ValueError("class_weight gives 0 to every class that the member has rows of.")
    counts = task.counts
    if not factors.all():
        counts = (factors > 0) * (1 if counts is None else counts)
    factors = np.where(factors > 0, factors * (drawn.sum() / total), 1)
    return attrs.evolve(task.reweighted(factors), counts=counts)


def balanced(task: Task) -> Task:
    """The task in which each class that was drawn has the same weight."""
    if task.labels.ndim > 1:
        raise ValueError('class_weight="balanced_subsample" needs one class for each row.')
    totals = np.bincount(task.labels, task.weights if task.counts is None else task.weights * task.counts)
    return reweighted(task, 1 / np.where(totals > 0, totals, 1)[task.labels])


class ClassWeightedTrainer(TreeTrainer):
    """A tree with `class_weight`. As in scikit-learn's trees, "balanced" goes by the number of rows."""

    def __init__(self, settings: "DecisionTreeClassifier", data: Data) -> None:
        if data.classes is None or data.y.ndim > 1:
            raise ValueError("A tree's class_weight needs one class for each row.")
        super().__init__(settings, data)
        validator = InputValidator(owner="the tree", is_classifier=True, class_weight=settings.class_weight)
        self.factors = validator.class_factors(data.classes, data.y, np.ones(len(data)))

    def fit_member(self, task: Task, out: np.ndarray | None = None) -> Tree:
        return super().fit_member(reweighted(task, self.factors[task.labels]), out)
