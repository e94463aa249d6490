"""Screening must change no bit. These inputs aim at its bound, with each integer product."""

import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
import torch

import ordinal_ext as ox
from ordinal_ext import _native
from python_tests.ops.compare import INF, NAN, assert_all_equal

pytestmark = pytest.mark.cpu_only

ROWS, FEATURES, FILTERS = 500, 133, 70


@dataclass
class Outcome:
    results: tuple
    screened: int
    recomputed: int


def has_both_products(isa):
    return isa == "avx2" or (isa == "avx512" and _native._C.has_vnni())


@pytest.fixture(params=["best", "without-amx", "int16", "portable-int8"])
def product(request, backend):
    if request.param == "best" and not has_both_products(backend.name):
        pytest.skip("the shares of pruning below need a quick product of each width")
    if request.param == "without-amx" and not (backend.name == "avx512" and _native._C.has_amx()):
        pytest.skip("this is the best product")
    yield request.param
    _native.use_screening("best")


def pool(product, x, weight, **options):
    _native.use_screening(product)
    _native._C.take_screen_counts()
    op = ox.bag_topk_conv if "k" in options else ox.bag_max_conv
    results = op(x, weight, return_indices=True, **options)
    return Outcome(results, *_native._C.take_screen_counts())


def screened_exactly(product, x, weight, **options):
    plain, outcome = pool("off", x, weight, **options), pool(product, x, weight, **options)
    assert plain.screened == 0
    assert_all_equal(outcome.results, plain.results)
    return outcome


def gaussian(seed):
    torch.manual_seed(seed)
    return torch.randn(2, ROWS, FEATURES), torch.randn(FILTERS, FEATURES)


def near_duplicates(x, weight):
    return x[:, torch.arange(ROWS) // 4] * (1 + 1e-6 * torch.randn_like(x)), weight


def exact_ties(x, weight):
    return x[:, torch.arange(ROWS) % 170], weight


def outlier_column(x, weight):
    x[..., 5] *= 300
    return x, weight


def outlier_weight(x, weight):
    weight[:, 5] *= 300
    return x, weight


def zero_filter(x, weight):
    weight[3] = 0
    return x, weight


PRUNABLE = {
    "gaussian": lambda x, weight: (x, weight),
    "near-duplicates": near_duplicates,
    "exact-ties": exact_ties,
    "small-integers": lambda x, weight: (x.round(), weight.round()),
    "common-offset": lambda x, weight: (x + 1000, weight),
    "outlier-column": outlier_column,
    "outlier-weight": outlier_weight,
    "zero-filter": zero_filter,
    "row-norms": lambda x, weight: (x * 10 ** (3 * torch.randn(2, ROWS, 1)).clamp(max=9), weight),
    "filter-norms": lambda x, weight: (x, weight * 10 ** (18 * torch.rand(FILTERS, 1) - 9)),
    "tiny": lambda x, weight: (x * 1e-10, weight * 1e-10),
    "huge": lambda x, weight: (x * 1e10, weight * 1e10),
    "sparse": lambda x, weight: (x * (torch.rand_like(x) < 0.02), weight),
    "positive": lambda x, weight: (x.relu(), weight.abs()),
    "saturated": lambda x, weight: (x.sign(), weight.sign()),
    "rising": lambda x, weight: (x + torch.arange(ROWS)[:, None] / 20, weight),
}
UNPRUNABLE = {
    "equal-rows": lambda x, weight: (x[:, :1].repeat(1, ROWS, 1), weight),
    "zeros": lambda x, weight: (x * 0, weight),
    "offset-beyond-rounding": lambda x, weight: (x + 1e7, weight),
    "denormal-rows": lambda x, weight: (x * 1e-41, weight),
    "denormal-filters": lambda x, weight: (x, weight * 1e-41),
    "underflow": lambda x, weight: (x * 1e-23, weight * 1e-22),
    "overflow": lambda x, weight: (x * 1e19, weight * 1e19),
}


@pytest.mark.parametrize("kind", PRUNABLE)
@pytest.mark.parametrize("seed", range(2))
def test_prunes_and_changes_no_bit(backend, product, kind, seed):
    outcome = screened_exactly(product, *PRUNABLE[kind](*gaussian(seed)))
    # One huge column, or a trend, leaves eight bits little for the rest; and AVX2 has about seven.
    coarse = {"outlier-column": 0.4, "rising": 0.65 if backend.name == "avx2" else 0.85}
    least = 0.95 if product == "int16" else coarse.get(kind, 0.95)
    assert outcome.screened - outcome.recomputed > least * 2 * ROWS * FILTERS


@pytest.mark.parametrize("kind", PRUNABLE | UNPRUNABLE)
def test_few_filters_short_bags_and_top_k_change_no_bit(product, kind):
    x, weight = (PRUNABLE | UNPRUNABLE)[kind](*gaussian(0))
    screened_exactly(product, x, weight[:31])
    screened_exactly(product, x, weight, k=5)
    lengths = torch.tensor([70, 1, 30, 99] * 5)
    offset = torch.arange(len(lengths)).repeat_interleave(lengths)[:, None] % 3  # some are centred
    screened_exactly(product, x.flatten(0, 1) + offset * x.std(), weight, lengths=lengths)


def test_few_filters_and_short_bags_are_pruned(product):
    x, weight = gaussian(0)
    for outcome in (pool(product, x, weight[:48]), pool(product, x.view(10, 100, -1), weight)):
        assert outcome.recomputed < 0.05 * outcome.screened


def test_the_first_of_equal_responses_wins_though_a_later_has_the_higher_bound(product):
    x, weight = gaussian(0)
    weight[:, 0], weight[:, 1] = 30, 0
    x[:, 7, 0] = 100
    x[:, 200] = x[:, 7]
    x[:, 7, 1] = 1e4  # changes no response, but widens this row's bound
    outcome = screened_exactly(product, x, weight)
    assert outcome.recomputed < outcome.screened
    assert (outcome.results[1] == 7).all()


@pytest.mark.parametrize("kind", UNPRUNABLE)
def test_gives_up_early_where_bounds_cannot_prune(backend, product, kind):
    x, weight = UNPRUNABLE[kind](*gaussian(0))
    outcome = screened_exactly(product, x.repeat(1, 16, 1), weight)
    products = 1 if product == "int16" else 2
    assert outcome.screened <= 0.2 * products * 32 * ROWS * FILTERS
    assert outcome.recomputed == outcome.screened


def test_sixteen_bits_take_over_where_eight_prune_too_little(product):
    x, weight = gaussian(0)
    x = x.repeat(1, 8, 1) + torch.randn(2, 8 * ROWS, FEATURES)
    x[..., 0] *= 300  # leaves eight bits nothing for the other columns
    weight[:, 0] = 0
    outcome = screened_exactly(product, x, weight)
    assert outcome.screened - outcome.recomputed > 0.6 * 16 * ROWS * FILTERS


@pytest.mark.parametrize("bad", [NAN, INF, -INF, 3e38, 1e13])
@pytest.mark.parametrize("row", [0, 7, ROWS - 1])
def test_a_bag_with_an_extreme_value_leaves_the_others_screened(product, bad, row):
    x, weight = gaussian(0)
    x[0, row, -1] = bad
    assert ROWS * FILTERS <= screened_exactly(product, x, weight).screened < 2 * ROWS * FILTERS


@pytest.mark.parametrize("bad", [NAN, INF, 3e38])
def test_an_extreme_filter_leaves_other_panels_screened(product, bad):
    x, weight = gaussian(0)
    weight[-1, 0] = bad
    assert 0 < screened_exactly(product, x, weight).screened < 2 * ROWS * FILTERS


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_windows_strides_and_ragged_bags_on_any_threads(product, set_threads, dtype):
    torch.manual_seed(0)
    lengths = torch.tensor([3, 700, 0, 49, 50, 97, 98, 1, 1900])
    x, weight = torch.randn(int(lengths.sum()), 43).to(dtype), torch.randn(67, 43, 3).to(dtype)
    for threads, rows in ((1, x), (3, x.T.contiguous().T)):
        set_threads(threads)
        assert screened_exactly(product, rows, weight, lengths=lengths).screened > 0


def test_the_deepest_sums_do_not_overflow(product):
    torch.manual_seed(0)
    weight = torch.randn(48, 2**15).sign()
    x = torch.cat([weight, -weight]).repeat(3, 1)[None]
    outcome = screened_exactly(product, x, weight)
    assert outcome.screened > 0
    assert outcome.results[1].tolist() == [list(range(48))]


def at_the_bound(product, rounded):
    """Rows and filters whose rounding errors line up, so that Cauchy-Schwarz is nearly tight.

    Row 1 truly wins, but its integers understate it by nearly the whole bound, and those of row 2
    overstate it by as much. `rounded` says whose rounding does that: the rows' or the filter's.
    python_tests/native/bound_check.cpp shows that a tighter bound drops row 1.
    """
    # A large first element sets the scale, and makes one integer step worth 1.
    limit = 32000.0 if product == "int16" else 127.0
    x, weight = torch.zeros(256, 258), torch.zeros(258)
    if rounded == "rows":
        weight[2:] = 1
        x[1:3, 0] = limit
        x[1, 2:], x[2, 2:246], x[3:, 2:] = 0.49, 0.51, -1
    else:
        weight[0], weight[2:66], weight[66:130] = limit, 0.49, 0.51
        x[1, 2:66], x[2, 66:130], x[3:, 0] = 1, 0.95, -1
    x[::32] = 0  # the rows that give the centre
    return x[None], weight.repeat(64, 1)


@pytest.mark.parametrize("rounded", ["rows", "filter"])
def test_a_winner_at_the_edge_of_the_bound_survives(product, rounded):
    if product in ("best", "without-amx"):
        pytest.skip("the input is made for one known product")
    x, weight = at_the_bound(product, rounded)
    outcome = screened_exactly(product, x, weight)
    assert outcome.recomputed < outcome.screened
    assert (outcome.results[1] == 1).all()


def test_near_duplicates_that_integers_cannot_tell_apart(product):
    x, weight = gaussian(0)
    x = x[:, torch.arange(ROWS) // 4] + 1e-4 * torch.randn_like(x)
    assert screened_exactly(product, x, weight).screened > 0


@pytest.mark.parametrize("values", [torch.clone, torch.sign, torch.relu])
def test_screens_by_default_only_with_a_fast_product(backend, values):
    torch.manual_seed(0)
    x, weight = values(torch.randn(2, ROWS, 381)), values(torch.randn(128, 381))
    assert (screened_exactly("best", x, weight).screened > 0) == (backend.name != "baseline")


@pytest.mark.parametrize(("setting", "screens"), [("0", False), ("1", True)])
def test_the_environment_turns_it_off(setting, screens):
    if _native.available_isas() == ("baseline",):
        pytest.skip("the baseline does not screen")
    script = (
        "import torch, ordinal_ext as ox;"
        "ox.bag_max_conv(torch.randn(1, 500, 128), torch.randn(64, 128));"
        "print(ox._native._C.take_screen_counts()[0] > 0)"
    )
    environment = os.environ | {"ORDINAL_EXT_SCREEN": setting, "ORDINAL_EXT_ISA": "avx2"}
    assert subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    ).strip() == str(screens)
