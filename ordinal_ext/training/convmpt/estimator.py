"""ConvMPT as a scikit-learn classifier."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from torch import Tensor, nn

from ordinal_ext.data import labels
from ordinal_ext.data.bags import Bags
from ordinal_ext.data.datasets import Dataset
from ordinal_ext.data.groups import check_groups
from ordinal_ext.data.labels import Labels
from ordinal_ext.data.schema import ReadOptions, Schema
from ordinal_ext.settings.convmpt import Settings
from ordinal_ext.training import backbones
from ordinal_ext.training.convmpt import calibration, evidence, fitting, tasks
from ordinal_ext.training.convmpt.calibration import Floats
from ordinal_ext.training.convmpt.network import Architecture, BagNetwork, lay_out
from ordinal_ext.training.convmpt.pooling import ChunkedPooling
from ordinal_ext.training.convmpt.solvers import mean_pos_at_top
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.estimator import Estimator
from ordinal_ext.training.engine.world import World


class BagDetails(NamedTuple):
    labels: Labels
    scores: Floats  # [bags, tasks], rising with each task's positive class
    margins: Floats  # [bags, tasks]
    probabilities: Floats | None  # [bags, classes]
    witnesses: list[Floats] | None
    instance_scores: list[Floats] | None


def _has_sigmoids(model: "ConvMPT") -> bool:
    if not hasattr(model, "sigmoid_"):
        raise AttributeError("predict_proba needs calibrate first, on bags of every class")
    return True


class ConvMPT(Settings, Estimator):
    """Bags of rows, scored so that the positives rank above every negative.

    The method of Geng et al. (2017): filters slide over a bag, each keeps its highest response,
    and a linear scorer weighs those. `bags` is a sequence of `[rows, d]` arrays, of paths of
    feature files, or of paths of photos. Two classes make one task; more make one task per class.

    Attributes:
        positive_classes_: The class that each task ranks on top.
        coef_, threshold_, C1_: Each task's u `[tasks, m]`, θ and C1.
        dual_coef_: The paper's δ, `[tasks, bags]`. Dual solver only.
        filters_: `[m, d, window]`, for rows as `network_.scale` scales them.
        cutoff_, promise_: After `calibrate`, each task's cutoff; and `[fpr, confidence]`.
        history_, best_epoch_: A dict for each round; and the round kept, given validation data.
        settings_: What the "auto" settings became.
    """

    _kind = "ConvMPT"
    _stored_arrays = ("C1_", "dual_coef_", "cutoff_", "promise_", "sigmoid_")

    network_: BagNetwork

    def fit(
        self,
        bags: Any,
        y: Any,
        validation_data: tuple[Any, Any] | None = None,
        *,
        groups: Any = None,
    ) -> "ConvMPT":
        """Train afresh. With `validation_data`, the round with the best Pos@Top on it is kept.

        `groups` has an id for each bag, such as its patient's. `calibrate` then needs other groups.
        """
        with self._fitting(validation_data) as world:
            if self.solver == "dual" and self.top_k > 1:
                raise ValueError(f"top_k={self.top_k} needs solver='minibatch'")
            training = self._learn_inputs(bags)
            y, grouping = labels.check_labels(y, len(training)), check_groups(groups, len(training))
            self.classes_ = labels.find_classes(y)
            labels.refuse_continuous(self.classes_, "give each bag a class")
            positive = tasks.choose_positive(self.classes_, self.pos_label)
            datasets, codes = [training], [tasks.codes(y, len(training), self.classes_, positive)]
            content = self._content(training)
            if validation_data is not None:
                others, truth = validation_data
                others = self.inputs_.read(
                    others, "the validation bags", self._read_options(), training
                )
                datasets.append(others)
                codes.append(
                    tasks.codes(truth, len(others), self.classes_, positive, "the validation y")
                )
                content = itertools.chain(content, codes[1:], self._content(others))
            run = self._start_run(world, datasets, codes[0], grouping, content)
            fitted = fitting.fit(self, positive, datasets, codes, run)
            self.network_, self.settings_, self.C1_ = (
                fitted.network,
                fitted.chosen,
                fitted.C1.numpy(),
            )
            if fitted.dual_coef is not None:
                self.dual_coef_ = fitted.dual_coef.numpy()
            self._finish_run(fitted.progress)
            self._warn_of_collapse(fitted.collapsed)
        return self

    def calibrate(
        self, bags: Any, y: Any, *, fpr: float, confidence: float = 0.95, groups: Any = None
    ) -> "ConvMPT":
        """Set `cutoff_` from bags that training never saw. The network stays as it is.

        With probability `confidence` over the draw of these bags, at most `fpr` of new negatives
        have `margins > 0`, for each task. Negatives suffice; `predict_proba` needs every class.
        With `groups`, each group counts once, and the promise is for a bag of a new group.
        """
        dataset, grouping = self._read_held_out(bags, groups)
        tasks.check_positive_was_meant(self.classes_, self._positive, self.pos_label)
        positive = self._truth(y, len(dataset)).numpy()
        promise = fpr, confidence, grouping
        calibration.check_promise(positive, self.positive_classes_.tolist(), *promise)
        scores = self._pooled(dataset).scores().numpy()
        self.cutoff_ = calibration.find_cutoffs(scores, positive, *promise)
        self.promise_ = np.array([fpr, confidence], dtype=np.float64)
        self.__dict__.pop("sigmoid_", None)
        if positive.any(0).all():
            self.sigmoid_ = calibration.fit_sigmoids(scores, positive, grouping)
        return self

    def transform(self, bags: Any) -> NDArray[np.float32]:
        """`[B, m]`: the mean of each filter's `pool_top` highest responses in each bag."""
        pooled = self._pooled(self._read(bags))
        return pooled.pool(pooled.all).cpu().numpy()

    def fit_transform(self, bags: Any, y: Any, **fit_params: Any) -> NDArray[np.float32]:
        """`fit`, then `transform`."""
        return self.fit(bags, y, **fit_params).transform(bags)

    def decision_function(self, bags: Any) -> Floats:
        """`transform(bags) @ coef_.T`: `[B]` for one task, or else `[B, classes]`.

        With one task it rises with `classes_[1]`, so it is negated where `pos_label` is the other.
        """
        return self.predict_all(bags)[1]

    def margins(self, bags: Any) -> Floats:
        """Each task's score less the point where `predict` turns: `[B]`, or `[B, classes]`.

        That point is `cutoff_` once calibrated. Before, it is θ + ½ for one task, and θ for many.
        """
        return tasks.squeeze(self.predict_details(bags).margins)

    def predict(self, bags: Any) -> Labels:
        """With one task, the positive class where `margins > 0`; with many, their argmax."""
        return self.predict_details(bags).labels

    @available_if(_has_sigmoids)  # type: ignore[untyped-decorator]
    def predict_proba(self, bags: Any) -> Floats | None:
        """`[B, classes]`, for the mix of classes that `calibrate` had. `predict` ignores it."""
        return self.predict_details(bags).probabilities

    def predict_all(self, bags: Any) -> tuple[Labels, Floats]:
        """`predict` and `decision_function`, from one pass over the bags."""
        predicted, scores, *_ = self.predict_details(bags)
        return predicted, tasks.squeeze(-scores if self._positive == "first" else scores)

    def predict_details(
        self, bags: Any, *, witnesses: bool = False, instance_scores: bool = False
    ) -> BagDetails:
        """Every prediction, and any evidence that is asked for. Photos pass the backbone once."""
        pooled = self._pooled(self._read(bags))
        scores = pooled.scores().numpy()
        has_one_task = scores.shape[1] == 1
        if hasattr(self, "cutoff_"):
            margins = calibration.margins(scores, self.cutoff_)
        else:
            margins = scores - self.threshold_ - 0.5 * has_one_task
        codes = (margins[:, 0] > 0).astype(int) if has_one_task else margins.argmax(1)
        order = tasks.negative_first(np.arange(len(self.classes_)), self._positive)
        probabilities = None
        if hasattr(self, "sigmoid_"):
            probabilities = calibration.probabilities(scores, self.sigmoid_)[:, order]
        return BagDetails(
            self.classes_[order[codes]],
            scores,
            margins,
            probabilities,
            evidence.witnesses(pooled) if witnesses else None,
            evidence.instance_scores(pooled) if instance_scores else None,
        )

    def score(self, bags: Any, y: Any) -> float:
        """Pos@Top, averaged over the tasks that have both classes in `y`."""
        scores = self._pooled(self._read(bags)).scores()
        return mean_pos_at_top(self._truth(y, len(scores)), scores)

    def witnesses(self, bags: Any) -> list[Floats]:
        """For each bag, its rows' shares of its score: `[rows]`, or `[rows, classes]`.

        A filter's share is split among the first rows of its winning windows, as its mean is.
        """
        return evidence.witnesses(self._pooled(self._read(bags)))

    def instance_scores(self, bags: Any) -> list[Floats]:
        """For each bag, `[rows]` or `[rows, classes]`: the score of each row's window, as a bag.

        Rows where no whole window starts repeat the last value. A photo's are `[height, width]`.
        """
        return evidence.instance_scores(self._pooled(self._read(bags)))

    @property
    def positive_classes_(self) -> Labels:
        ranked = tasks.negative_first(self.classes_, self._positive)
        return ranked[-len(self.threshold_) :]

    @property
    def coef_(self) -> NDArray[np.float64]:
        return self.network_.coef.detach().numpy()

    @property
    def threshold_(self) -> NDArray[np.float64]:
        return self.network_.threshold.numpy()

    @property
    def filters_(self) -> NDArray[np.float32]:
        return self.network_.filters.detach().numpy()

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    @property
    def _positive(self) -> str:
        return self.network_.architecture.positive

    def _read_options(self) -> ReadOptions:
        return ReadOptions(
            self._kind,
            bags_only=True,
            categorical=self.categorical or (),
            features_key=self.features_key,
            num_workers=self.num_workers,
        )

    def _learn_inputs(self, bags: Any) -> Dataset:
        self.inputs_, dataset = Schema.learn(bags, self._read_options())
        if self.inputs_.kind == "photos":
            backbone, own_size = fitting.photo_backbone(self), dataset.shape[1:]
            size = self.image_size or backbones.choose_photo_size(backbone, own_size)
            self.inputs_.resize(size, dataset)
        elif self.backbone != "auto" or self.stage is not None or self.image_size:
            raise ValueError(
                "backbone, stage and image_size are for photos, but these bags are rows of "
                "features; leave those settings out"
            )
        return dataset

    def _content(self, dataset: Dataset) -> Iterator[Any]:
        """All that decides the bags' rows, beside the settings that a checkpoint compares."""
        yield from dataset.content()
        if isinstance(self.backbone, nn.Module):
            yield from (repr(self.backbone).encode(), *self.backbone.state_dict().values())

    def _pooled(self, dataset: Dataset) -> ChunkedPooling:
        network, device = self._predictor()
        world = World(device)
        bags = dataset if isinstance(dataset, Bags) else network.encoder.encode(dataset, world)
        return ChunkedPooling(network, bags, world, reused=False)

    def _truth(self, y: Any, count: int) -> Tensor:
        codes = tasks.codes(y, count, self.classes_, self._positive)
        return tasks.positives(codes, len(self.classes_))

    def _warn_of_collapse(self, collapsed: Tensor) -> None:
        if collapsed.any():
            classes = self.positive_classes_[collapsed.numpy()].tolist()
            warnings.warn(
                f"the scorer for class {', '.join(map(repr, classes))} collapsed: its positives "
                "barely outscore the top negative, since their mean lies near or inside the "
                "negatives' hull; "
                "try more filters, a larger C1 or max_iter, or, if labels are noisy, "
                "solver='minibatch' with top_k above 1",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _empty_network(
        self, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> BagNetwork:
        num_tasks = 1 if len(self.classes_) == 2 else len(self.classes_)
        stored = Architecture(**architecture)
        return lay_out(stored, backbone, self.inputs_.shape, num_tasks, tensors["filters"].shape)
