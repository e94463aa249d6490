"""CNNPOR as a scikit-learn classifier."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ordinal_ext.data import labels
from ordinal_ext.data.datasets import Dataset
from ordinal_ext.data.groups import Groups, check_groups
from ordinal_ext.data.labels import Labels
from ordinal_ext.data.schema import ReadOptions, Schema
from ordinal_ext.settings import check_settings
from ordinal_ext.settings.cnnpor import COVERAGE, Settings
from ordinal_ext.training import backbones
from ordinal_ext.training.cnnpor import defaults, fitting
from ordinal_ext.training.cnnpor.decoding import Floats, Integers
from ordinal_ext.training.cnnpor.network import Architecture, Network, lay_out
from ordinal_ext.training.cnnpor.predictions import Predictions
from ordinal_ext.training.cnnpor.targets import Targets, check_weights, make_targets
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.estimator import Estimator


class GradeDetails(NamedTuple):
    labels: Labels
    probabilities: Floats  # [N, len(order_)], lowest grade first
    rank_scores: Floats
    decodings: dict[str, Labels]  # the labels by each `decode` that the model offers
    interval: tuple[Labels, Labels] | None


class CNNPOR(Settings, Estimator):
    """Ordered grades, learnt by cross-entropy plus a hinge on pairs of adjacent grades.

    The method of Liu, Kong and Goh (CVPR 2018). `X` is a table `[N, d]`, an image array
    `[N, C, H, W]`, a list of paths of photos, or a list of bags: `[rows, d]` arrays or their files.
    The paper's exact objective is `pairs="aligned", reduction="sum", paired=True`.

    Attributes:
        classes_, order_: The grades seen, sorted; and all grades, lowest first.
        history_, best_epoch_: A dict for each epoch; and the epoch kept, given validation data.
        settings_: What the "auto" settings became.
        network_: Maps raw inputs to `(logits, scores)`. The softmax of the logits is
            `predict_proba`, lowest grade first.
        kappa_cuts_: Where `decode="kappa"` cuts the expected grade, as an index into `order_`.
        temperature_, conformity_: From `calibrate`: what divides the logits, and the conformity
            of each held-out example's true grade. With groups, as many quantiles as groups.
    """

    _kind = "CNNPOR"
    _stored_labels = ("classes_", "order_")
    _stored_arrays = ("kappa_cuts_", "temperature_", "conformity_")

    network_: Network
    order_: Labels
    kappa_cuts_: Floats
    conformity_: Floats

    def fit(
        self,
        X: Any,
        y: Any,
        validation_data: tuple[Any, Any] | None = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
    ) -> "CNNPOR":
        """Train afresh. With `validation_data`, the epoch with the lowest MAE on it is kept.

        `sample_weight` multiplies each example's cross-entropy. Those of weight 0 are left out.
        `groups` has an id for each example, such as its patient's. No group is split.
        """
        with self._fitting(validation_data) as world:
            if self.paired and self.per_rank == 0:
                raise ValueError("paired=True needs a per_rank of at least 1")
            self.inputs_, training = Schema.learn(X, self._read_options())
            training, targets, grouping = self._learn_targets(training, y, sample_weight, groups)
            backbone = self._choose_backbone(training)
            datasets, indices = [training], np.empty(0, dtype=np.int64)
            if validation_data is not None:
                others, truth = validation_data
                options = self._read_options()
                datasets.append(self.inputs_.read(others, "the validation X", options, training))
                indices = self._true_indices(truth, len(datasets[1]), "the validation y")
            content = self._content(datasets, indices, targets)
            run = self._start_run(world, datasets, targets.ranks, grouping, content, splits=True)
            recipe = run.choose("recipe", defaults.choose_recipe(self))
            choices = recipe, run.choose("final_norm", True)
            with run.seeded():
                network = fitting.build(self, backbone, training, len(self.classes_), *choices)
            augment = self.augment and self.inputs_.kind == "photos" and not self.freeze_backbone
            fitted = fitting.fit(
                self,
                network,
                datasets,
                targets,
                self._grade_indices(),
                indices,
                run,
                augment=augment,
            )
            self.network_, self.settings_ = network, {"recipe": recipe, **fitted.chosen}
            if fitted.kappa_cuts is not None:
                self.kappa_cuts_ = fitted.kappa_cuts
            self._finish_run(fitted.progress)
        return self

    def calibrate(self, X: Any, y: Any, *, groups: Any = None) -> "CNNPOR":
        """Refit the temperature, kappa's cuts and the intervals, on examples that `fit` never saw.

        With `groups`, each group counts once, and the promise is for an example of a new group.
        """
        dataset, grouping = self._read_held_out(X, groups)
        truth = self._true_indices(y, len(dataset), "y")
        weights = None if grouping is None else grouping.weights
        fitted = self._grade(dataset).calibration(truth, weights)
        temperature, self.kappa_cuts_, self.conformity_ = fitted
        self.temperature_, self.network_.temperature = np.float64(temperature), temperature
        return self

    def predict(self, X: Any) -> Labels:
        """The grades, as they were given in `fit`."""
        return self.predict_all(X)[0]

    def predict_proba(self, X: Any) -> Floats:
        """`[N, classes]`, with the columns in the order of `classes_`."""
        return self._grade(self._read(X)).probabilities[:, self._by_rank().argsort()]

    def rank_score(self, X: Any) -> Floats:
        """`[N]`: rises with the grade, and also orders rows within one.

        It is the hinge's score; or the expected rank, where `C=0` left that score untrained.
        """
        return self._grade(self._read(X)).scores

    def predict_all(self, X: Any) -> tuple[Labels, Floats, Floats]:
        """`predict`, `predict_proba` and `rank_score`, from one pass over the inputs."""
        grades, by_rank = self._grade(self._read(X)), self._by_rank()
        predicted = self.classes_[by_rank[grades.ranks(self.decode)]]
        return predicted, grades.probabilities[:, by_rank.argsort()], grades.scores

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Labels, Labels]:
        """The lowest and highest grade of a run, in `order_`, that holds `predict`'s grade.

        After `calibrate`, it holds the true grade with probability at least `coverage`, for new
        examples like those given there. Before, it holds that much of `predict_proba`.
        """
        COVERAGE.check("coverage", coverage)
        interval = self.predict_details(X, coverage=coverage).interval
        assert interval is not None
        return interval

    def predict_details(self, X: Any, *, coverage: float | None = None) -> GradeDetails:
        """Every prediction, from one pass over the inputs. `coverage` asks for the interval too."""
        if coverage is not None:
            self._check_coverage(coverage)
        grades, order = self._grade(self._read(X)), self.order_
        interval = None
        if coverage is not None:
            low, high = grades.interval(self.decode, float(coverage))
            interval = order[low], order[high]
        return GradeDetails(
            order[grades.predicted_indices(self.decode)],
            grades.over_all_grades(grades.probabilities),
            grades.scores,
            {how: order[grades.predicted_indices(how)] for how in grades.decodings},
            interval,
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted = self.predict(X)
        truth = labels.check_labels(y, len(predicted))
        # A number that a training fold happened to lack is a miss, not a fault in the data.
        if self.order is not None or {truth.dtype.kind, self.order_.dtype.kind} & set("UO"):
            labels.positions(truth, self.order_, "grade")
        return float(np.average(predicted == truth, weights=sample_weight))

    def _read_options(self) -> ReadOptions:
        return ReadOptions(
            self._kind,
            categorical=self.categorical or (),
            features_key=self.features_key,
            num_workers=self.num_workers,
            resize=bool(self.image_size),
        )

    def _learn_targets(
        self, dataset: Dataset, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[Dataset, Targets, Groups | None]:
        """Note the grades, and leave out the examples of weight 0."""
        given = labels.check_labels(y, len(dataset))
        weights = check_weights(sample_weight, len(dataset))
        grouping = check_groups(groups, len(dataset))
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            given, weights, grouping = given[kept], weights[kept], grouping and grouping.take(kept)
            dataset = dataset.take(torch.from_numpy(kept))
        self.classes_ = labels.find_classes(given)
        self.order_ = labels.find_order(self.order, y, self.classes_)
        indices = labels.positions(given, self.order_, "grade")
        grades = self.classes_[self._by_rank()].tolist()
        targets = make_targets(self, indices, weights, grades, self.order_.tolist())
        if grouping is not None and len(grouping.ids) < len(dataset):
            targets = replace(targets, groups=torch.from_numpy(grouping.codes))
        return dataset, targets, grouping

    def _choose_backbone(self, dataset: Dataset) -> str | nn.Module:
        """Also settles the size at which it sees images."""
        backbone, kind, size = self.backbone, self.inputs_.kind, dataset.shape[1:]
        if kind == "bags" and (backbone not in ("auto", "mlp") or self.freeze_backbone):
            raise ValueError("X holds bags, which take no backbone; leave out its settings")
        if kind == "photos":
            if backbone == "auto":
                backbone = backbones.choose_for_photos(size, self.pretrained)
            size = self.image_size or backbones.choose_photo_size(backbone, size)
        elif backbone == "auto":
            backbone = "lenet" if size else "mlp"
        if size:
            self.inputs_.resize(self.image_size or size, dataset)
        return backbone

    def _grade(self, dataset: Dataset) -> Predictions:
        """One pass over the examples, from which every prediction follows."""
        network, device = self._predictor()
        check_settings(self)
        logits, scores, imputed = fitting.grade_with_imputations(network, dataset, device)
        cuts, conformity = (getattr(self, name, None) for name in ("kappa_cuts_", "conformity_"))
        calibration = network.temperature, cuts, conformity
        return Predictions(
            logits, scores.numpy(), self._grade_indices(), len(self.order_), *calibration, imputed
        )

    def _check_coverage(self, coverage: float) -> None:
        COVERAGE.check("coverage", coverage)
        if not hasattr(self, "conformity_") and not self._predictor()[0].architecture.calibrated:
            raise ValueError(
                "the plain recipe's probabilities are too sure for intervals; "
                "call calibrate on held-out examples first"
            )

    def _true_indices(self, y: Any, count: int, name: str) -> Integers:
        return labels.positions(labels.check_labels(y, count, name), self.order_, "grade", name)

    def _by_rank(self) -> Integers:
        """The columns of `classes_`, lowest grade first."""
        return labels.positions(self.classes_, self.order_, "grade").argsort()

    def _grade_indices(self) -> Integers:
        return np.sort(labels.positions(self.classes_, self.order_, "grade"))

    def _content(
        self, datasets: list[Dataset], indices: Integers, targets: Targets
    ) -> Iterator[Any]:
        yield from (indices, repr(self.backbone).encode())
        if isinstance(self.backbone, nn.Module) and self.freeze_backbone:
            yield from self.backbone.state_dict().values()
        for dataset in datasets:
            yield from dataset.content()
        if targets.sample_weight is not None:
            yield targets.sample_weight

    def _empty_network(
        self, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> Network:
        stored = Architecture(**{**architecture, "shape": tuple(architecture["shape"])})
        network = lay_out(stored, backbone, len(self._grade_indices()), tensors)
        network.temperature = float(getattr(self, "temperature_", 1))
        self.inputs_.shape = stored.shape
        return network
