import signal

import clarabel
import numpy as np
import pytest
import torch
from scipy import sparse

import ordinal_ext as ox

pytestmark = pytest.mark.filterwarnings("error")

LABELS = [1, 1, 1, 0, 0, 0]
SEPARABLE = [(3, 0), (0, 1), (4, 4), (1, 0), (0, -1), (-2, -2)]
ENCLOSED = [(1, 0), (-1, 0), (0, 0), (2, 0), (-2, 1), (-2, -1)]


def primal(features, labels, C1, u):
    features, u = torch.as_tensor(features).double(), torch.as_tensor(u).double()
    loss = ox.pos_at_top_loss(features @ u, torch.as_tensor(labels), reduction="sum")
    return float(u @ u / 2 + C1 * loss)


def certified_gap(features, labels, C1, solution):
    """The relative duality gap, after checking that the three results agree and are feasible."""
    delta, u, theta = solution
    weights = np.where(labels > 0, delta, -delta)
    assert delta.min() >= 0
    assert weights.max() <= C1
    assert abs(weights.sum()) <= 1e-12 * delta.sum()
    assert theta == pytest.approx((features @ u)[labels <= 0].max(), abs=1e-8)
    dual = (delta.sum() - np.square(weights @ features).sum()) / 2
    assert dual > 0
    return primal(features, labels, C1, u) / dual - 1


def clarabel_objective(features, labels, C1):
    """The primal, in the variables (u, θ, slack)."""
    positives, negatives = features[labels > 0], features[labels <= 0]
    p, m = positives.shape
    constraints = sparse.bmat(
        [
            [-positives, np.ones((p, 1)), -sparse.eye(p)],
            [negatives, -np.ones((len(negatives), 1)), None],
            [None, None, -sparse.eye(p)],
        ],
        format="csc",
    )
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    solution = clarabel.DefaultSolver(
        sparse.diags(np.r_[np.ones(m), np.zeros(1 + p)], format="csc"),
        np.r_[np.zeros(m + 1), np.full(p, C1)],
        constraints,
        np.r_[-np.ones(p), np.zeros(len(features))],
        [clarabel.NonnegativeConeT(constraints.shape[0])],
        settings,
    ).solve()
    assert solution.status == clarabel.SolverStatus.Solved
    return solution.obj_val


def gaussians(rows=400, columns=12, distance=3.0, seed=0):
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < 0.3).astype(int)
    shift = distance / np.sqrt(columns)
    return random.normal(size=(rows, columns)) + shift * labels[:, None], labels


def varied(change):
    features, labels = gaussians()
    return change(features), labels


PROBLEMS = {
    "overlapping": gaussians(distance=3),
    "barely separable": gaussians(distance=4.3),
    "inside the hull": gaussians(distance=0),
    "wide": gaussians(rows=40, columns=150),
    "one column": gaussians(columns=1, distance=5),
    "badly scaled": varied(lambda x: x * np.logspace(-3, 3, 12)),
    "far from 0": varied(lambda x: x + 1e3),
    "repeated columns": varied(lambda x: np.tile(x, 3)),
    "repeated rows, in both classes": varied(lambda x: np.tile(x[:200], (2, 1))),
    "small integers": varied(lambda x: x[:, :6].round()),
    "sparse": varied(lambda x: np.where(x > 1.5, x, 0)),
    "constant": varied(np.ones_like),
}


@pytest.mark.parametrize(
    ("C1", "delta", "u", "objective"),
    [
        (0.5, [0.5, 0.5, 0, 1, 0, 0], [0.5, 0.5], 0.75),
        (10, [1, 1.5, 0, 2.5, 0, 0], [0.5, 1.5], 1.25),
    ],
)
def test_small_problems_exactly(C1, delta, u, objective):
    solution = ox.solve_top_push(SEPARABLE, LABELS, C1=C1)
    for actual, expected in zip(solution, (delta, u, 0.5), strict=True):
        assert actual.tolist() == pytest.approx(expected, abs=1e-12)
    assert primal(SEPARABLE, LABELS, C1, solution[1]) == pytest.approx(objective)


def test_positives_inside_the_hull_give_zero():
    _, u, _ = ox.solve_top_push(ENCLOSED, LABELS, C1=0.5)
    assert u.tolist() == pytest.approx([0, 0], abs=1e-12)
    assert primal(ENCLOSED, LABELS, 0.5, u) == pytest.approx(1.5)


@pytest.mark.parametrize("C1", [0.01, 1, 1e3])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_objective_matches_clarabel(name, C1):
    features, labels = PROBLEMS[name]
    _, u, _ = ox.solve_top_push(features, labels, C1=C1, tol=1e-6)
    expected = clarabel_objective(features, labels, C1)
    assert primal(features, labels, C1, u) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("tol", [0.1, 1e-3, 1e-8])
@pytest.mark.parametrize("C1", [1e-5, 1, 1e6])
@pytest.mark.parametrize("name", PROBLEMS)
def test_tol_bounds_the_duality_gap(name, C1, tol):
    features, labels = PROBLEMS[name]
    solution = ox.solve_top_push(features, labels, C1=C1, tol=tol)
    assert certified_gap(features, labels, C1, solution) <= tol


@pytest.mark.parametrize("C1", [0.01, 1e4])
def test_spambase(data_dir, C1):
    table = np.loadtxt(data_dir / "spambase" / "train.csv", delimiter=",", skiprows=1)
    features, labels = table[:, 1:], table[:, 0]
    _, u, _ = ox.solve_top_push(features, labels, C1=C1, tol=1e-6)
    expected = clarabel_objective(features, labels, C1)
    assert primal(features, labels, C1, u) == pytest.approx(expected, rel=1e-5)


def test_tol_holds_after_rounding_to_float32():
    features, labels = gaussians(distance=8)
    single = torch.tensor(features).float()
    _, u, _ = ox.solve_top_push(single, labels, C1=1e8)
    _, exact, _ = ox.solve_top_push(single.double(), labels, C1=1e8, tol=1e-6)
    assert primal(single, labels, 1e8, u) <= 1.001 * primal(single, labels, 1e8, exact)


def test_more_rows_than_a_square_matrix_could_hold():
    features, labels = gaussians(rows=300_000, columns=4, distance=9)
    solution = ox.solve_top_push(features, labels, C1=1)
    assert certified_gap(features, labels, 1, solution) <= 1e-3


def crowded(change=lambda x: x, distance=4.0):
    """So many positives inside their margins that the solver goes on with clusters of rows."""
    features, labels = gaussians(rows=12_000, distance=distance)
    return change(features), labels


CROWDED = {
    "overlapping": crowded(),
    "badly scaled": crowded(lambda x: x * np.logspace(-3, 3, 12)),
    "far from 0": crowded(lambda x: x + 1e3),
    "repeated columns": crowded(lambda x: np.tile(x[:, :6], 2), distance=6),
    "small integers": crowded(np.round),
}


@pytest.mark.parametrize("tol", [1e-3, 1e-8])
@pytest.mark.parametrize("C1", [1e-3, 1, 1e3])
@pytest.mark.parametrize("name", CROWDED)
def test_tol_bounds_the_gap_where_the_classes_overlap(name, C1, tol):
    features, labels = CROWDED[name]
    solution = ox.solve_top_push(features, labels, C1=C1, tol=tol)
    assert certified_gap(features, labels, C1, solution) <= tol
    raised = ox.solve_top_push(features, labels, C1=1.1 * C1, tol=tol, warm_start=solution[0])
    assert certified_gap(features, labels, 1.1 * C1, raised) <= tol


def test_many_positives_inside_the_hull_give_zero_and_few_support_vectors():
    features, labels = crowded(distance=1)
    delta, u, _ = ox.solve_top_push(features, labels, C1=0.3)
    assert u.tolist() == pytest.approx([0] * 12, abs=1e-9)
    assert (delta[labels > 0] == 0.3).all()
    assert np.count_nonzero(delta[labels == 0]) <= 13


def test_a_crowded_solve_repeats_its_bits():
    first, second = (ox.solve_top_push(*CROWDED["overlapping"], C1=1) for _ in range(2))
    np.testing.assert_equal(first, second)


def test_an_optimal_warm_start_is_kept():
    features, labels = PROBLEMS["overlapping"]
    exact, _, _ = ox.solve_top_push(features, labels, C1=0.01, tol=1e-12)
    cold, _, _ = ox.solve_top_push(features, labels, C1=0.01, tol=0.9)
    warm, _, _ = ox.solve_top_push(features, labels, C1=0.01, tol=0.9, warm_start=exact)
    assert not np.allclose(cold, exact)
    np.testing.assert_allclose(warm, exact, atol=1e-12)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("name", PROBLEMS)
def test_any_warm_start_is_safe(name, scale):
    features, labels = PROBLEMS[name]
    start = scale * np.random.default_rng(1).normal(size=len(labels))
    untouched = start.copy()
    solution = ox.solve_top_push(features, labels, C1=50, tol=1e-6, warm_start=start)
    assert certified_gap(features, labels, 50, solution) <= 1e-6
    np.testing.assert_array_equal(start, untouched)


@pytest.mark.parametrize(("scale", "tol"), [(1e200, 1e-3), (1, 1e-12)])
def test_a_gap_that_is_out_of_reach_warns(scale, tol):
    features, labels = PROBLEMS["overlapping"]
    features = features.astype(np.float32) if scale == 1 else features * scale
    with pytest.warns(RuntimeWarning, match="duality gap of .* not tol"):
        ox.solve_top_push(features, labels, C1=0.01, tol=tol)


@pytest.mark.parametrize("labels", [[1, 1], [0, -1], [1, -100]])
def test_one_class_gives_zero_and_warns(labels):
    with pytest.warns(RuntimeWarning, match="so u is 0"):
        delta, u, theta = ox.solve_top_push(torch.eye(2), labels, C1=1)
    assert (delta.tolist(), u.tolist(), theta.item()) == ([0, 0], [0, 0], 0)


def test_ignored_rows_take_no_part():
    delta, u, _ = ox.solve_top_push([(np.nan, 99), *SEPARABLE], [-100, *LABELS], C1=10)
    assert delta.tolist() == pytest.approx([0, 1, 1.5, 0, 2.5, 0, 0])
    assert u.tolist() == pytest.approx([0.5, 1.5])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_results_follow_the_features(device, dtype):
    features = torch.tensor(SEPARABLE, dtype=dtype, device=device).T.contiguous().T
    labels = torch.tensor(LABELS, device=device).bool()
    for result in ox.solve_top_push(features.requires_grad_(), labels, C1=10):
        assert result.dtype == torch.promote_types(dtype, torch.float32)
        assert (result.device, result.requires_grad) == (features.device, False)


@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8", "i1", "g"])
def test_arrays_of_any_kind_give_arrays(dtype):
    features = np.array(SEPARABLE, dtype=dtype)[::-1]
    features.flags.writeable = False
    _, u, theta = ox.solve_top_push(features, np.array(LABELS)[::-1], C1=10)
    assert (features @ u)[:3].max() == pytest.approx(theta) == 0.5


def test_a_signal_ends_a_long_solve():
    """A solve of many seconds, with a timer that fires early and a handler that raises."""
    features, labels = gaussians(rows=4000, columns=900, distance=0)

    def interrupt(signal_number, frame):
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
        with pytest.raises(TimeoutError):
            ox.solve_top_push(features, labels, C1=100)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"C1": 0}, "C1 is 0"),
        ({"C1": np.inf}, "C1 is inf"),
        ({"C1": "auto"}, "C1 must be a number, but is 'auto'"),
        ({"tol": np.nan}, "tol is nan"),
        ({"features": [1.0] * 6}, r"features must be \[n, m\], but is \[6\]"),
        ({"features": [["a"]] * 6}, "features must hold real numbers"),
        ({"features": [*SEPARABLE[:5], (0, np.inf)]}, r"features\[5, 1\] is inf"),
        ({"labels": [1, 0]}, r"labels has the shape \[2\], but features has 6 rows"),
        ({"labels": [1, 1, np.nan, 0, 0, 0]}, r"labels\[2\] is nan"),
        ({"warm_start": [0.0]}, r"warm_start has the shape \[1\]"),
        ({"warm_start": [np.nan] * 6}, r"warm_start\[0\] is nan"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ox.solve_top_push(**{"features": SEPARABLE, "labels": LABELS, "C1": 1} | change)
