"""Each generated block of the README and of docs/performance.md, as Markdown."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from benchmarks.bag_shapes import MAIN, SHAPES
from benchmarks.harness import OURS
from benchmarks.markdown import table
from benchmarks.pages.stored import ISAS, Stored, on_each_isa, slowest_pos_at_top, times
from benchmarks.suite import RUNS

ALONE = "F.cross_entropy alone"
_SHAPE_TITLES = ["Shape", "Bags", "Rows a bag", "Features", "Filters"]
_MEANINGS = {
    "audio": "utterances of frames",
    "text": "sentences of word vectors",
    "image": "photos of patches",
    "slide": "slides of tiles",
    "points": "clouds of points",
}


def _ms(milliseconds: float) -> str:
    return f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def _shape(name: str, note: str = "") -> list[str]:
    shape = SHAPES[name]
    rows = "–".join(f"{rows:,}" for rows in sorted({shape.min_rows, shape.max_rows}))
    filters = f"{shape.filters:,}" + (f", of {shape.window} rows" if shape.window > 1 else "")
    return [name + note, f"{shape.bags:,}", rows, f"{shape.features:,}", filters]


def _ratios(runs: list[Stored], ratio: Callable[[Stored], float]) -> str:
    best, *capped = (times(ratio(run)) for run in runs)
    return " ".join([f"**{best}**", *map("({})".format, capped)])


def _by_size(
    title: str, rows: list[tuple[str, list[Stored], Callable[[Stored, str], float]]]
) -> str:
    sizes = rows[0][1][0].cases()
    return table(
        [title, *(f"{int(size):,} rows" for size in sizes)],
        (
            [label, *(_ratios(runs, lambda run, s=size, r=ratio: r(run, s)) for size in sizes)]
            for label, runs, ratio in rows
        ),
    )


def headline() -> str:
    losses = Stored("losses")
    ratios = [losses.ratio(size, group) for group in losses.groups for size in losses.cases()]
    searches = list(map(Stored("search").ratio, _SEARCHES))
    return (
        f"On one CPU core, forward plus backward, pooling is **{times(Stored('bags').mean())} as "
        f"fast** as the best way to write it in\nPyTorch, and the losses are "
        f"**{times(min(ratios))} to {times(max(ratios))}**. An exact ColBERT search or rerank "
        f"is **{times(min(searches))} to {times(max(searches))}**."
    )


def readme_bags() -> str:
    runs = on_each_isa("bags")
    rows = [
        [*_shape(name, f": {_MEANINGS[name]}"), _ratios(runs, lambda run, n=name: run.ratio(n))]
        for name in MAIN
    ]
    mean = ["geometric mean", "", "", "", "", _ratios(runs, Stored.mean)]
    return table([*_SHAPE_TITLES, "`bag_max_conv`"], [*rows, mean])


def _cnnpor_rows() -> list[tuple[str, list[Stored], Callable[[Stored, str], float]]]:
    runs = on_each_isa("losses")
    return [
        ("`cnnpor_loss`", runs, Stored.ratio),
        (
            "the same, against `F.cross_entropy` alone",
            runs,
            lambda run, size: run.ratio(size, against=ALONE),
        ),
    ]


def readme_losses() -> str:
    slowest = (
        "`pos_at_top_loss`, the least of four settings",
        on_each_isa("losses"),
        slowest_pos_at_top,
    )
    return _by_size("Loss", [*_cnnpor_rows(), slowest])


def machines() -> str:
    found: dict[str, list[str]] = {}
    for name, run in RUNS.items():
        for isa in list(ISAS)[: 1 + run.also_capped]:
            machine = Stored(name, isa).machine
            found.setdefault(f"{machine['cpu']} with torch {machine['torch']}", []).append(name)
    usual, *others = sorted(found, key=lambda machine: -len(found[machine]))
    exceptions = (f"; for `{'`, `'.join(dict.fromkeys(found[m]))}`, {m}" for m in others)
    return f"The results are from: {usual}{''.join(exceptions)}."


def _limit(record: dict[str, Any]) -> str:
    return f"{record['limit']['multiple']:.1f}, {record['limit']['bound']}"


def peaks() -> str:
    rates = Stored("bags").record("audio")["limit"]["peaks"]
    memory, floats, integers = (f"{rates[name] / 1e9:.0f}" for name in ("bytes", "float32", "int8"))
    products = f"{floats} GFLOP/s in float32, {integers} GOP/s in int8"
    return f"The limits here are {products}, and {memory} GB/s."


def _against_the_fastest(name: str) -> str:
    runs = on_each_isa(name)

    def row(shape: str) -> list[str]:
        record = runs[0].record(shape)
        peer = record["fastest_peer"]
        peaks = ", ".join(f"{record['contenders'][who]['peak_mb']:,.0f}" for who in (OURS, peer))
        ratios = _ratios(runs, lambda run: run.ratio(shape))
        return [*_shape(shape), _ms(runs[0].ms(shape)), ratios, peer, peaks, _limit(record)]

    titles = [*_SHAPE_TITLES, "ms", "Ratio", "Fastest peer", "Peak MB: ours, its", "Over limit"]
    return table(titles, map(row, runs[0].cases()))


def bag_variants() -> str:
    halves, weight = on_each_isa("bags_bfloat16"), Stored("bags_weight")
    in_halves = [_ratios(halves, lambda run, s=shape: run.ratio(s)) for shape in MAIN]
    weight_alone = [*map(weight.ratio, MAIN), weight.mean()]
    return table(
        ["", *MAIN, "Geometric mean"],
        [
            ["bfloat16", *in_halves, _ratios(halves, Stored.mean)],
            ["no gradient for `x`", *(f"**{times(ratio)}**" for ratio in weight_alone)],
        ],
    )


def layouts_and_top_k() -> str:
    uses = Stored("uses")
    labels = {
        "mask": "`mask`, against our own `lengths`",
        "sorted-batch": "a sorted `batch`, likewise",
        "shuffled-batch": "a shuffled `batch`, likewise",
        "top-16": "`bag_topk_conv`, k = 16, against the fastest peer",
    }
    rows = (
        [label, *(times(uses.ratio(shape, group)) for shape in MAIN), times(uses.mean(group))]
        for group, label in labels.items()
    )
    return table(["", *MAIN, "Geometric mean"], rows)


def models() -> str:
    uses = Stored("uses")
    labels = {
        ("in-batch", "maxsim"): "`maxsim`, 32 queries against 32 documents",
        ("256-pairs", "maxsim"): "256 queries, with 1 candidate each",
        ("8-candidates", "maxsim"): "32 queries, with 8 candidates each",
        ("8-texts", "splade"): "SPLADE: 8 texts of up to 128 × 768, and 30,522 filters",
        ("256-samples", "vmap"): "Gradients of 256 samples, by `vmap`",
    }
    rows = (
        [
            label,
            _ms(uses.ms(*key)),
            f"**{times(uses.ratio(*key))}**",
            uses.record(*key)["fastest_peer"],
        ]
        for key, label in labels.items()
    )
    return table(["Work", "ms", "Ratio", "Fastest peer"], rows)


_SEARCHES = {
    "rerank-100": "Rerank 100 candidates",
    "rerank-1000": "Rerank 1,000 candidates",
    "search-1": "Search with 1 query",
    "search-32": "Search with 32 queries",
    "search-32-masked": "The same, with 10 of each query's rows kept",
}


def search() -> str:
    runs = on_each_isa("search")

    def row(case: str, label: str) -> list[str]:
        record, ratios = runs[0].record(case), _ratios(runs, lambda run: run.ratio(case))
        return [label, _ms(runs[0].ms(case)), ratios, record["fastest_peer"], _limit(record)]

    rows = (row(case, label) for case, label in _SEARCHES.items())
    peak = runs[0].record("memory")["contenders"][OURS]["peak_mb"]
    return (
        f"{table(['Work', 'ms', 'Ratio', 'Fastest peer', 'Over limit'], rows)}\n\n"
        f"With 32 queries and 50,000 documents the peak is {peak:.1f} MB, 6.4 of them the scores."
    )


def top_k() -> str:
    runs = on_each_isa("top_k")
    cases = runs[0].cases()
    rows = (
        [group, *(_ratios(runs, lambda run, c=case, g=group: run.ratio(c, g)) for case in cases)]
        for group in runs[0].groups
    )
    return table(["", *cases], rows)


def losses() -> str:
    runs = on_each_isa("losses")
    tasks = [
        (f"`{group.replace(',', '`,', 1)}", runs, lambda run, size, g=group: run.ratio(size, g))
        for group in runs[0].groups[1:]
    ]
    hinge = "`adjacent_rank_hinge`", on_each_isa("hinge"), Stored.ratio
    microseconds = (f"{runs[0].ms(size) * 1e3:,.0f} µs" for size in runs[0].cases())
    ratios = _by_size("Loss", [*_cnnpor_rows(), hinge, *tasks])
    return f"{ratios}\n| The time of `cnnpor_loss` | {' | '.join(microseconds)} |"


def forward() -> str:
    def row(runs: list[Stored], case: str) -> list[str]:
        peers = "bare torch.mm", "bare oneDNN product", "screening off"
        ratios = (_ratios(runs, lambda run, p=peer: run.ratio(case, against=p)) for peer in peers)
        return [case, *ratios, f"{runs[0].record(case)['share_in_float']['best']:.1%}"]

    both = on_each_isa("forward"), on_each_isa("forward_real")
    rows = (row(runs, case) for runs in both for case in runs[0].cases())
    titles = ["Input", "`torch.mm`", "oneDNN", "Screening off", "In float"]
    return table(titles, rows)


def threads() -> str:
    run = Stored("threads")
    shapes = run.cases()
    products = (run.ms(s, of="torch.mm, one thread") / run.ms(s, of="torch.mm") for s in shapes)
    return table(
        ["", *shapes],
        [
            ["`bag_max_conv`", *(times(run.ratio(s)) for s in shapes)],
            ["`torch.mm`", *map(times, products)],
        ],
    )


_multiple = itemgetter("multiple")


def solver() -> str:
    run = Stored("solver")

    def row(size: str) -> list[str]:
        records = sorted((run.record(name, size) for name in run.cases(size)), key=_multiple)
        median, worst = records[len(records) // 2], records[-1]
        multiples = (f"{_multiple(record):.0f}" for record in (median, worst))
        return [" × ".join(f"{int(n):,}" for n in size.split("x")), *multiples, _ms(worst["ms"])]

    return table(["Rows × features", "Median problem", "Worst", "Its ms"], map(row, run.groups))


TABLES: dict[str, Callable[[], str]] = {
    "bags": lambda: _against_the_fastest("bags"),
    "other_bags": lambda: _against_the_fastest("bags_others"),
    **{
        block.__name__: block
        for block in (
            headline,
            readme_bags,
            readme_losses,
            machines,
            peaks,
            search,
            top_k,
            bag_variants,
            layouts_and_top_k,
            models,
            losses,
            forward,
            threads,
            solver,
        )
    },
}
