"""CNNPOR as a scikit-learn classifier."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ordinal_ext.settings import check_settings
from ordinal_ext.settings.cnnpor import Settings
from ordinal_ext.training import backbones, labels
from ordinal_ext.training.cnnpor import defaults
from ordinal_ext.training.cnnpor.batches import RankedBatches
from ordinal_ext.training.cnnpor.network import Architecture, OrdinalNetwork, build, lay_out
from ordinal_ext.training.engine.archive import Header, Tensors
from ordinal_ext.training.engine.estimator import Estimator
from ordinal_ext.training.engine.loop import Metrics, Run, Schedule, Validation, train
from ordinal_ext.training.inputs import Kind, describe
from ordinal_ext.training.labels import Labels
from ordinal_ext.training.loader import Loader


class CNNPOR(Settings, Estimator):
    """Ordered grades, learnt by cross-entropy plus a hinge on pairs of adjacent grades.

    The method of Liu, Kong and Goh (CVPR 2018). `X` is a table `[N, d]`, an image array
    `[N, C, H, W]`, or a list of paths of photos. The paper's exact objective is
    `pairs="aligned", reduction="sum", paired=True`.

    Attributes:
        classes_, order_: The grades seen, sorted; and all grades, lowest first.
        history_, best_epoch_: A dict for each epoch; and the epoch kept, given validation data.
        settings_: What the "auto" settings became.
        network_: Maps raw inputs to `(logits, scores)`, with the logits lowest grade first.
    """

    _kind = "CNNPOR"
    _stored_labels = ("classes_", "order_")

    network_: OrdinalNetwork
    order_: Labels

    def fit(self, X: Any, y: Any, validation_data: tuple[Any, Any] | None = None) -> "CNNPOR":
        """Train afresh. With `validation_data`, the epoch with the lowest MAE on it is kept."""
        with self._fitting(validation_data) as world:
            if self.paired and self.per_rank == 0:
                raise ValueError("paired=True needs a per_rank of at least 1")
            self.inputs_, values = describe(X)
            ranks = self._learn_grades(y, len(values))
            backbone = self._choose_backbone(values)
            sets = [Loader(values, self.inputs_.shape, self.num_workers)]
            steps = np.empty(0, dtype=np.int64)
            if validation_data is not None:
                sets.append(self._loader(validation_data[0], "the validation X"))
                truth = labels.check_labels(validation_data[1], len(sets[1]), "the validation y")
                steps = labels.positions(truth, self.order_, "grade", "the validation y")
            run = self._start_run(world, ranks, self._content(sets, steps))
            with run.seeded():
                self.network_ = build(self, backbone, sets[0].shape, len(self.classes_))
            self._train(sets, ranks, steps, run)
        return self

    def predict(self, X: Any) -> Labels:
        """The grades, as they were given in `fit`."""
        return self.predict_all(X)[0]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """`[N, classes]`, with the columns in the order of `classes_`."""
        return self.predict_all(X)[1]

    def rank_score(self, X: Any) -> NDArray[np.float64]:
        """`[N]`: the hinge's score, which rises with the grade and also orders rows within one."""
        return self.predict_all(X)[2]

    def predict_all(self, X: Any) -> tuple[Labels, NDArray[np.float64], NDArray[np.float64]]:
        """`predict`, `predict_proba` and `rank_score`, from one pass over the inputs."""
        network, device = self._predictor()
        check_settings(self)
        probabilities, scores = _grade(network, self._loader(X), device)
        by_rank = self._class_steps().argsort()
        grades = self.classes_[by_rank[_decode(probabilities, self.decode).numpy()]]
        return grades, probabilities.numpy()[:, by_rank.argsort()], scores.numpy()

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

    def _learn_grades(self, y: Any, rows: int) -> Tensor:
        """Each row's rank among the grades that occur."""
        given = labels.check_labels(y, rows)
        self.classes_ = labels.find_classes(given)
        self.order_ = labels.find_order(self.order, y, self.classes_)
        steps = labels.positions(given, self.order_, "grade")
        return torch.from_numpy(np.unique(steps, return_inverse=True)[1])

    def _class_steps(self) -> NDArray[np.int64]:
        return labels.positions(self.classes_, self.order_, "grade")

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

    def _loader(self, X: Any, name: str = "X") -> Loader:
        values = self.inputs_.read(X, name, self._kind, resize=bool(self.image_size))
        return Loader(values, self.inputs_.shape, self.num_workers)

    def _content(self, sets: list[Loader], steps: NDArray[np.int64]) -> Iterator[Any]:
        yield from (steps, repr(self.backbone).encode())
        if isinstance(self.backbone, nn.Module) and self.freeze_backbone:
            yield from self.backbone.state_dict().values()
        for inputs in sets:
            yield from inputs.content()

    def _train(self, sets: list[Loader], ranks: Tensor, steps: NDArray[np.int64], run: Run) -> None:
        """`sets` is the training inputs, then any validation inputs, whose truth is `steps`."""
        learner = self.network_
        defaults.fit_scale(learner, sets[0], self.pretrained)
        if isinstance(learner.head, OrdinalNetwork):
            sets, learner = [_embed(learner, inputs, run) for inputs in sets], learner.head
            defaults.fit_scale(learner, sets[0], pretrained=False)
        sets = [inputs.keep_if_small() for inputs in sets]
        chosen = defaults.choose_training(self, learner, sets[0], ranks)
        architecture = self.network_.architecture
        size = list(architecture.shape[1:]) or None
        self.settings_ = {"backbone": architecture.backbone, "image_size": size, **chosen}
        augment = self.augment and self.input_kind_ == "photos" and not self.freeze_backbone
        method = RankedBatches(
            self, chosen, learner, sets[0], ranks, self._rank_weights(ranks), run, augment=augment
        )

        def measure() -> Metrics:
            probabilities, _ = _grade(learner, sets[1], run.world.device)
            predicted = _decode(probabilities, self.decode).numpy()
            errors = np.abs(np.sort(self._class_steps())[predicted] - steps)
            return {"val_accuracy": float((errors == 0).mean()), "val_mae": float(errors.mean())}

        validation = Validation(measure, lambda m: (-m["val_mae"], m["val_accuracy"]))
        schedule = Schedule(chosen["epochs"], chosen["lr"], chosen["weight_decay"], warm_up=0.25)
        self._finish_run(train(method, schedule, validation if len(steps) else None, run))

    def _rank_weights(self, ranks: Tensor) -> Tensor:
        counts = ranks.bincount().double()
        if self.class_weight == "balanced":
            return counts.mean() / counts
        given = self.class_weight or {}
        grades = self.classes_[self._class_steps().argsort()].tolist()
        unknown = given.keys() - set(self.order_.tolist())
        if unknown and set(grades) - given.keys():
            raise ValueError(f"class_weight names {unknown.pop()!r}, which is not a grade")
        return counts.new_tensor([given.get(grade, 1) for grade in grades])

    def _empty_network(
        self, architecture: Header, tensors: Tensors, backbone: nn.Module | None
    ) -> OrdinalNetwork:
        stored = Architecture(**{**architecture, "shape": tuple(architecture["shape"])})
        self._class_steps()  # Every class must be a grade.
        network = lay_out(stored, backbone, len(self.classes_), tensors)
        self.inputs_ = replace(self.inputs_, shape=stored.shape)
        return network


def _grade(network: OrdinalNetwork, inputs: Loader, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each input's probabilities by rank, and its rank score, in float64."""
    outputs = inputs.apply(lambda x: torch.column_stack(network(x)), device).double()
    if not outputs.isfinite().all():
        row = int(outputs.isfinite().all(1).int().argmin())
        raise ValueError(
            f"the network overflows on row {row} (counted from 0); check that row, or lower lr"
        )
    return outputs[:, :-1].softmax(1), outputs[:, -1].contiguous()


def _decode(probabilities: Tensor, how: str) -> Tensor:
    """The likeliest rank, or the median one, whose expected distance from the truth is least."""
    return probabilities.argmax(1) if how == "argmax" else (probabilities.cumsum(1) < 0.5).sum(1)


def _embed(network: OrdinalNetwork, inputs: Loader, run: Run) -> Loader:
    """The table of a frozen backbone's features. Each process computes its share, once."""
    world, features = run.world, network.architecture.features
    own = replace(inputs, values=inputs.values[world.rank :: world.size])
    table = torch.empty(0, features, dtype=torch.float32)
    with run.progress_bar(len(own), unit="input") as bar:
        if len(own):
            table = own.apply(network.to(world.device).eval().embed, world.device, bar.update)
    network.cpu()
    table = world.all_gather(table.to(world.device), torch.arange(len(inputs)))
    return Loader(table.cpu().numpy(), (features,))
