"""CNNPOR as a scikit-learn classifier."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch import nn

from ordinal_ext.data.bags import Bags, list_bags
from ordinal_ext.settings import check_settings
from ordinal_ext.settings.cnnpor import COVERAGE, Settings
from ordinal_ext.training import backbones, labels
from ordinal_ext.training.arrays import Kind
from ordinal_ext.training.cnnpor import fitting
from ordinal_ext.training.cnnpor.decoding import Floats, Integers
from ordinal_ext.training.cnnpor.fitting import Inputs
from ordinal_ext.training.cnnpor.grades import Grades
from ordinal_ext.training.cnnpor.network import Architecture, Network, lay_out
from ordinal_ext.training.cnnpor.targets import Targets, check_weights, make_targets
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.estimator import Estimator
from ordinal_ext.training.engine.loop import Run
from ordinal_ext.training.inputs import describe, describe_bags, holds_bags
from ordinal_ext.training.labels import Labels
from ordinal_ext.training.loader import Loader
from ordinal_ext.training.ranges import warn_if_scales_differ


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
        kappa_cuts_: Where `decode="kappa"` cuts the expected grade, in steps of `order_`.
        temperature_, conformity_: From `calibrate`: what divides the logits, and the conformity
            of each held-out example's true grade.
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
    ) -> "CNNPOR":
        """Train afresh. With `validation_data`, the epoch with the lowest MAE on it is kept.

        `sample_weight` multiplies each example's cross-entropy. Those of weight 0 are left out.
        """
        with self._fitting(validation_data) as world:
            if self.paired and self.per_rank == 0:
                raise ValueError("paired=True needs a per_rank of at least 1")
            backbone, inputs, targets = self._learn_examples(X, y, sample_weight)
            sets, steps = [inputs], np.empty(0, dtype=np.int64)
            if validation_data is not None:
                sets.append(self._read(validation_data[0], "the validation X"))
                steps = self._true_steps(validation_data[1], len(sets[1]), "the validation y")
                if self.inputs_.kind == "table":
                    warn_if_scales_differ(*(cast(Loader, each).values for each in sets))
            run = self._start_run(world, targets.ranks, self._content(sets, steps, targets))
            recipe = self._choose_recipe(run)
            if "recipe" in run.inherited and self.inputs_.kind == "photos":
                self.inputs_.levels = None  # The first release began this run, on its own scale.
                inputs, *_ = sets = [replace(cast(Loader, each), levels=None) for each in sets]
            with run.seeded():
                network = fitting.build(self, backbone, inputs, len(self.classes_), recipe)
            augment = self.augment and self.input_kind_ == "photos" and not self.freeze_backbone
            fitted = fitting.fit(
                self, network, sets, targets, self._steps(), steps, run, augment=augment
            )
            self.network_, self.settings_ = network, {"recipe": recipe, **fitted.chosen}
            if fitted.kappa_cuts is not None:
                self.kappa_cuts_ = fitted.kappa_cuts
            self._finish_run(fitted.progress)
        return self

    def calibrate(self, X: Any, y: Any) -> "CNNPOR":
        """Refit the temperature, kappa's cuts and the intervals, on held-out examples."""
        grades = assess(self, X)
        truth = self._true_steps(y, len(grades.scores), "y")
        temperature, self.kappa_cuts_, self.conformity_ = grades.calibration(truth)
        self.temperature_, self.network_.temperature = np.float64(temperature), temperature
        return self

    def predict(self, X: Any) -> Labels:
        """The grades, as they were given in `fit`."""
        return self.predict_all(X)[0]

    def predict_proba(self, X: Any) -> Floats:
        """`[N, classes]`, with the columns in the order of `classes_`."""
        return assess(self, X).probabilities[:, self._by_rank().argsort()]

    def rank_score(self, X: Any) -> Floats:
        """`[N]`: rises with the grade, and also orders rows within one.

        It is the hinge's score; or the expected rank, where `C=0` left that score untrained.
        """
        return assess(self, X).scores

    def predict_all(self, X: Any) -> tuple[Labels, Floats, Floats]:
        """`predict`, `predict_proba` and `rank_score`, from one pass over the inputs."""
        grades, by_rank = assess(self, X), self._by_rank()
        predicted = self.classes_[by_rank[grades.ranks(self.decode)]]
        return predicted, grades.probabilities[:, by_rank.argsort()], grades.scores

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Labels, Labels]:
        """The lowest and highest grade of a run, in `order_`, that holds `predict`'s grade.

        After `calibrate`, it holds the true grade with probability at least `coverage`, for new
        examples like those given there. Before, it rests on `predict_proba`, and promises nothing.
        """
        COVERAGE.check("coverage", coverage)
        low, high = assess(self, X).interval(self.decode, float(coverage))
        return self.order_[low], self.order_[high]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted = self.predict(X)
        truth = labels.check_labels(y, len(predicted))
        # A number that a training fold happened to lack is a miss, not a fault in the data.
        if self.order is not None or {truth.dtype.kind, self.order_.dtype.kind} & set("UO"):
            labels.positions(truth, self.order_, "grade")
        return float(np.average(predicted == truth, weights=sample_weight))

    @property
    def input_kind_(self) -> Kind:
        return self.inputs_.kind

    def _learn_examples(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[str | nn.Module, Inputs, Targets]:
        """Note what the inputs and the grades are like, and choose the backbone for them."""
        if is_bags := holds_bags(X):
            X = list_bags(X)
        self.inputs_, values = (describe_bags if is_bags else describe)(X, self)
        given = labels.check_labels(y, len(values))
        weights = check_weights(sample_weight, len(values))
        if weights is not None and not weights.all():
            kept = np.flatnonzero(weights)
            given, weights = given[kept], weights[kept]
            values = (
                self._read_bags([X[i] for i in kept]) if isinstance(values, Bags) else values[kept]
            )
        self.classes_ = labels.find_classes(given)
        self.order_ = labels.find_order(self.order, y, self.classes_)
        steps = labels.positions(given, self.order_, "grade")
        grades = self.classes_[self._by_rank()].tolist()
        targets = make_targets(self, steps, weights, grades, self.order_.tolist())
        if isinstance(values, Bags):
            if self.backbone not in ("auto", "mlp") or self.freeze_backbone:
                raise ValueError("X holds bags, which take no backbone; leave out its settings")
            return "mlp", values, targets
        backbone = self._choose_backbone(values)
        return backbone, self.inputs_.loader(values, self.num_workers), targets

    def _choose_backbone(self, values: NDArray[Any]) -> str | nn.Module:
        """Also settles the size at which it sees images."""
        backbone, spec = self.backbone, self.inputs_
        if backbone == "auto":
            backbone = backbones.choose_backbone(spec.kind, values, self.pretrained)
        if spec.kind != "table":
            size = self.image_size or values.shape[2:]
            size = size or backbones.choose_photo_size(backbone, values)
            spec.shape = (spec.shape[0], *map(int, size))
        return backbone

    def _choose_recipe(self, run: Run) -> str:
        recipe = run.inherited.get("recipe", self.recipe)
        if recipe == "auto":
            return "plain" if self.C == 0 or self.paired else "calibrated"
        return str(recipe)

    def _read(self, X: Any, name: str = "X") -> Inputs:
        if self.inputs_.kind == "bags":
            return self._read_bags(X, f"the bags of {name}")
        values = self.inputs_.read(X, name, self._kind, resize=bool(self.image_size))
        return self.inputs_.loader(values, self.num_workers)

    def _read_bags(self, X: Any, name: str = "the bags") -> Bags:
        return self.inputs_.read_bags(X, name, self._kind, self.features_key)

    def _true_steps(self, y: Any, count: int, name: str) -> Integers:
        return labels.positions(labels.check_labels(y, count, name), self.order_, "grade", name)

    def _by_rank(self) -> Integers:
        """The columns of `classes_`, lowest grade first."""
        return labels.positions(self.classes_, self.order_, "grade").argsort()

    def _steps(self) -> Integers:
        return np.sort(labels.positions(self.classes_, self.order_, "grade"))

    def _content(self, sets: list[Inputs], steps: Integers, targets: Targets) -> Iterator[Any]:
        yield from (steps, repr(self.backbone).encode())
        if isinstance(self.backbone, nn.Module) and self.freeze_backbone:
            yield from self.backbone.state_dict().values()
        for inputs in sets:
            yield from inputs if isinstance(inputs, Bags) else inputs.content()
        if targets.sample_weight is not None:
            yield targets.sample_weight

    def _empty_network(
        self, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> Network:
        # Released models do not record whether their scorer was trained.
        fields = {"ranked": self.C != 0, **architecture, "shape": tuple(architecture["shape"])}
        stored = Architecture(**fields)
        network = lay_out(stored, backbone, len(self._steps()), tensors)
        network.temperature = float(getattr(self, "temperature_", 1))
        self.inputs_ = replace(self.inputs_, shape=stored.shape)
        return network


def assess(model: CNNPOR, X: Any) -> Grades:
    """One pass over `X`, from which every prediction follows."""
    network, device = model._predictor()
    check_settings(model)
    logits, scores = fitting.grade(network, fitting.serve(network, model._read(X)), device)
    cuts, conformity = (getattr(model, name, None) for name in ("kappa_cuts_", "conformity_"))
    steps, count = model._steps(), len(model.order_)
    return Grades(logits, scores.numpy(), steps, count, network.temperature, cuts, conformity)
