"""Each table's results as Markdown. A spread is a standard deviation over folds or seeds."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.markdown import table as markdown_table
from experiments.results import Results

_TITLES = {
    "accuracy": "Accuracy",
    "mae": "MAE",
    "macro_mae": "Macro MAE",
    "kappa": "Kappa",
    "rps": "RPS",
    "ece": "ECE",
    "gap": "Confidence − accuracy",
    "by kappa.kappa": "Kappa, by its cuts",
    "spearman": "Rank score's ρ",
    "pos_at_top": "Pos@Top",
    "auc": "AUC",
}
_GRADE_FIGURES = ["accuracy", "mae", "macro_mae", "kappa"]


def _spread(values: pd.Series, decimals: int = 3) -> str:
    mean = f"{values.mean():,.{decimals}f}"
    return mean if len(values) == 1 else f"{mean} ± {values.std():,.{decimals}f}"


def _summarise(frame: pd.DataFrame, by: list[str], figures: list[str]) -> pd.DataFrame:
    groups = frame.groupby(by, sort=False)
    return groups[figures].agg(_spread).assign(runs=groups.size())


def _by_set(frame: pd.DataFrame, by: list[str], figure: str) -> pd.DataFrame:
    return frame.pivot_table(figure, by, "set", _spread, sort=False)


def _minus(frame: pd.DataFrame, figure: str, method: str, on: list[str]) -> pd.Series:
    """Each cell's figure minus that of `method` on the same rows."""
    other = frame[figure].where(frame["method"] == method)
    return frame[figure] - other.groupby([frame[column] for column in on]).transform("max")


def _small_tables(frame: pd.DataFrame) -> pd.DataFrame:
    means = frame.groupby(["set", "method"], sort=False).mean(numeric_only=True)
    errors, seconds = (means[name].unstack(sort=False) for name in ("mae", "fit_seconds"))
    better = errors.drop(columns=["CNNPOR", "CNNPOR, plain"]).min(axis=1)
    ratios = {
        "MAE / better baseline's": errors["CNNPOR"] / better,
        "plain's MAE / the same": errors["CNNPOR, plain"] / better,
        "time / plain's": seconds["CNNPOR"] / seconds["CNNPOR, plain"],
    }
    table = errors.add_prefix("MAE, ").assign(**ratios)
    table.loc["geometric mean"] = np.exp(np.log(table[list(ratios)]).mean())
    return table.map("{:.3f}".format, na_action="ignore").fillna("")


def _calibration(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame[frame["method"].str.startswith("CNNPOR")]
    table = frame.pivot_table(["accuracy", "rps", "gap"], "set", "method", sort=False)
    names = table.columns.unique(0)
    pairs = {name: table[name].map("{:.3f}".format).agg(" / ".join, axis=1) for name in names}
    return pd.DataFrame({"rows": frame.groupby("set", sort=False)["size"].first(), **pairs})


def _probable_grades(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    figures = ["accuracy", "mae", "kappa", "by kappa.kappa", "rps", "gap"]
    return _summarise(frame, by, figures).replace(r"^nan.*", "", regex=True)


def _grades(frame: pd.DataFrame) -> pd.DataFrame:
    parts = [frame]
    for decoding in ("median", "score cut"):
        part = frame.dropna(subset=f"{decoding}.mae").copy()
        part["method"] += f", {decoding}"
        part[_GRADE_FIGURES] = part[[f"{decoding}.{name}" for name in _GRADE_FIGURES]].to_numpy()
        parts.append(part)
    frame = pd.concat(parts, ignore_index=True).sort_values("set", kind="stable")
    frame["MAE − CNNPOR's"] = _minus(frame, "mae", "CNNPOR", ["set", "fold"])
    return _summarise(frame, ["set", "method"], [*_GRADE_FIGURES, "MAE − CNNPOR's"])


def _ablation(frame: pd.DataFrame) -> pd.DataFrame:
    frame["MAE − defaults'"] = _minus(frame, "mae", "defaults", ["set", "fold"])
    figures = ["accuracy", "mae", "macro_mae", "spearman", "MAE − defaults'"]
    return _summarise(frame.rename(columns={"method": "change"}), ["set", "change"], figures)


def _training_size(frame: pd.DataFrame) -> pd.DataFrame:
    frame["excess"] = _minus(frame, "mae", "cross-entropy", ["set", "rows", "fold"])
    return _by_set(frame[frame["method"] == "CNNPOR"], ["rows"], "excess")


def _photos(frame: pd.DataFrame) -> pd.DataFrame:
    return _summarise(frame, ["backbone", "method"], _GRADE_FIGURES)


def _step_time(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.rename(columns={name: f"{name}, ms" for name in ("cross-entropy", "CNNPOR")})
    return _summarise(frame, ["part"], ["cross-entropy, ms", "CNNPOR, ms", "ratio"])


def _bag_folds(frame: pd.DataFrame) -> pd.DataFrame:
    frame["Pos@Top − ConvMPT's"] = _minus(frame, "pos_at_top", "ConvMPT", ["set", "fold"])
    return _summarise(frame, ["set", "method"], ["pos_at_top", "Pos@Top − ConvMPT's", "auc"])


def _bag_splits(frame: pd.DataFrame) -> pd.DataFrame:
    window = frame["chosen.window"].map("window {:g}".format, na_action="ignore")
    frame["chosen"] = window.fillna(frame["chosen.C"].map("C = {:g}".format))
    return _summarise(frame, ["set", "method", "chosen"], ["pos_at_top", "auc"])


def _bag_ablation(frame: pd.DataFrame) -> pd.DataFrame:
    frame["Pos@Top − defaults'"] = _minus(frame, "pos_at_top", "defaults", ["set", "fold"])
    frame = frame.rename(columns={"method": "change", "training": "training Pos@Top"})
    figures = ["pos_at_top", "Pos@Top − defaults'", "auc", "training Pos@Top"]
    return _summarise(frame, ["set", "change"], figures)


def _photo_settings(frame: pd.DataFrame) -> pd.DataFrame:
    table = frame.pivot_table(
        "pos_at_top", ["set", "method", "setting"], "stage", _spread, "–", sort=False
    )
    return table.sort_index(axis=1).add_prefix("stage ")


def _detection(frame: pd.DataFrame) -> pd.DataFrame:
    names = {"tpr_at_1": "TPR at 1%", "tpr_at_5": "TPR at 5%", "untouched.tpr_at_1": "folds 2–4"}
    runs = frame.rename(columns=names).groupby(["method", "stage", "setting"], sort=False)
    return (
        runs[[*names.values()]]
        .agg(_spread)
        .assign(
            auc=runs["auc"].agg(_spread, decimals=4),
            seeds=runs.size(),
            **{"CPU seconds": runs["seconds"].mean().round().astype(int)},
        )
    )


def _top_pooling(frame: pd.DataFrame) -> pd.DataFrame:
    frame["Pos@Top − logistic loss's"] = _minus(frame, "pos_at_top", "logistic loss", ["fold"])
    return _summarise(frame, ["method"], ["pos_at_top", "Pos@Top − logistic loss's", "auc"])


def _shared_filters(frame: pd.DataFrame) -> pd.DataFrame:
    table = _summarise(frame, ["set", "method"], ["pos_at_top", "auc"])
    # A process's first cell also pays for imports.
    table["median CPU seconds"] = frame.groupby(["set", "method"])["seconds"].median().round(1)
    return table


def _spambase(frame: pd.DataFrame) -> pd.DataFrame:
    frame["split"] = frame["split"].where(frame["split"] == "shipped", "random")
    frame = frame.sort_values("split", kind="stable")
    return _summarise(frame, ["split", "rows", "method"], ["pos_at_top", "auc"])


def _training_speed(frame: pd.DataFrame) -> pd.DataFrame:
    names = {"composed": "composed, s", "fused": "fused, s", "ratio": "ratio"}
    runs = frame.rename(columns=names).groupby(["set", "window"], sort=False)
    table = runs[list(names.values())].agg(_spread, decimals=2)
    return table.assign(composition=runs["composition"].unique().map(" or ".join))


_SUMMARIES: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "small_tables": _small_tables,
    "small_tables__calibration": _calibration,
    "frozen": partial(_probable_grades, by=["set", "method"]),
    "knees": partial(_probable_grades, by=["method"]),
    "grades": _grades,
    "ablation": _ablation,
    "training_size": _training_size,
    "photos": _photos,
    "step_time": _step_time,
    "bag_folds": _bag_folds,
    "bag_splits": _bag_splits,
    "bag_ablation": _bag_ablation,
    "photo_settings": _photo_settings,
    "detection": _detection,
    "top_pooling": _top_pooling,
    "shared_filters": _shared_filters,
    "spambase": _spambase,
    "training_speed": _training_speed,
}


def markdown(name: str, results: Results) -> str:
    """The table, and under it the command, its cost and the hardware."""
    table = _SUMMARIES[name](results.frame.copy()).reset_index()
    if table.columns[0] == "set":
        table["set"] = table["set"].mask(table["set"].duplicated(), "")
    titles = [_TITLES.get(title, title[0].upper() + title[1:]) for title in table.columns]
    minutes = results.frame["seconds"].sum() / 60
    source = f"`{results.command}`: {minutes:.1f} CPU-minutes on {'; '.join(results.hardware)}."
    return f"{markdown_table(titles, table.astype(str).to_numpy())}\n\n{source}"
