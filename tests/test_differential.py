"""Random combinations of everything that must not change a result, against the reference.

`nox -s long` runs many more, from fresh seeds.
"""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import knn_xp
from tests import reference
from tests.checks import arguments, assert_neighbours, assert_within

SIZES = st.one_of(st.integers(1, 40), st.sampled_from([63, 64, 65, 127, 129, 300, 700]))
LAYOUTS = {
    "plain": lambda X: X,
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "big-endian": lambda X: X.astype(X.dtype.newbyteorder(">")),
    "list": np.ndarray.tolist,
}


@st.composite
def problems(draw):
    """Rows, queries or None, k and a metric."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n, m, d = (
        draw(SIZES) + 1,
        draw(st.integers(1, 14)),
        draw(st.sampled_from([1, 2, 3, 5, 8, 17, 40])),
    )
    shape = (n + m, d)
    points = {
        "normal": lambda: rng.normal(size=shape),
        "lattice": lambda: rng.integers(-1, 2, shape) / draw(st.sampled_from([1, 3, 10])),
        "heavy": lambda: rng.standard_cauchy(shape).clip(-1e5, 1e5),
        "uneven": lambda: rng.normal(size=shape) * 10.0 ** rng.integers(-5, 5, d),
        "clusters": lambda: rng.normal(size=shape) + rng.integers(0, 3, (n + m, 1)) * 1e4,
        "distant": lambda: rng.normal(size=shape) * np.where(np.arange(n + m) < n, 1, 1e6)[:, None],
        "line": lambda: rng.normal(size=(n + m, 1)) * rng.normal(size=d),
    }[
        draw(
            st.sampled_from(["normal", "lattice", "heavy", "uneven", "clusters", "distant", "line"])
        )
    ]()
    if draw(st.booleans()):
        points = points[rng.integers(0, draw(st.integers(1, n + m)), n + m)]
    points = (points + draw(st.sampled_from([0, 0, 1e3, 1.7e9]))) * draw(
        st.sampled_from([1, 1, 1e-20, 1e15])
    )
    dtype = draw(st.sampled_from(["float64", "float32", "int16"]))
    points = (points.clip(-3e4, 3e4) if dtype == "int16" else points).astype(dtype)
    mixing = rng.normal(size=(d, d))
    metric = draw(
        st.sampled_from(
            [
                {"metric": name}
                for name in ("euclidean",) * 4
                + ("sqeuclidean", "manhattan", "chebyshev", "cosine", "correlation", "hamming")
            ]
            + [
                {"metric": "minkowski", "p": 2, "w": rng.integers(0, 4, d) / 3},
                {"metric": "seuclidean", "V": 10.0 ** rng.integers(-3, 3, d)},
                {"metric": "mahalanobis", "VI": mixing @ mixing.T},
            ]
        )
    )
    queries = None if n < 70 and draw(st.booleans()) else points[n:]
    k = draw(st.one_of(st.integers(1, min(n - 1, 8)), st.integers(1, n - (queries is None))))
    return points[:n], queries, k, metric


@given(problems())
def test_neighbours(xp, path, problem):
    X, queries, k, metric = problem
    assert_neighbours(xp, X, queries, k, **metric)


@given(problems())
def test_radius(xp, path, problem):
    X, queries, k, metric = problem
    X, queries = (None if rows is None else xp.storable(rows) for rows in (X, queries))
    assert_within(xp, X, queries, reference.kneighbors(X, queries, k, **metric)[0][0, -1], **metric)


@given(
    problems(),
    st.fixed_dictionaries(
        {
            "weights": st.sampled_from(["uniform", "distance"]),
            "algorithm": st.sampled_from(["auto", "brute", "kd_tree"]),
            "n_jobs": st.sampled_from([None, 1, 3]),
        }
    ),
    st.sampled_from(["lowest", "distance", "shrink"]),
    st.sampled_from([2, 3, 200]),
    st.booleans(),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([0.5, 1024]),
)
def test_predictions(xp, problem, options, tie_break, classes, weighted, layout, megabytes):
    X, queries, k, metric = problem
    X, queries = (None if rows is None else xp.storable(rows) for rows in (X, queries))
    if metric["metric"] == "hamming":
        options = options | {"algorithm": "auto"}
    rng = np.random.default_rng(k)
    y, scales = (
        rng.integers(0, classes, len(X)),
        rng.integers(1, 4, len(X)) / 4 if weighted else np.ones(len(X)),
    )
    bring = LAYOUTS[layout] if xp.library == "numpy" else xp
    fitted, asked = (
        (bring(X), xp(y), xp(scales) if weighted else None),
        None if queries is None else bring(queries),
    )
    options = options | arguments(**metric)
    with knn_xp.config_context(working_memory=megabytes):
        classifier = knn_xp.KNeighborsClassifier(k, tie_break=tie_break, **options).fit(*fitted)
        labels, shares = classifier.predict(asked), classifier.predict_proba(asked)
        means = knn_xp.KNeighborsRegressor(k, **options).fit(*fitted).predict(asked)

    near, weights = (
        list(zip(*reference.kneighbors(X, queries, k, **metric), strict=True)),
        options["weights"],
    )
    each = [reference.weights_of(d, weights, scales[r]) for d, r in near]
    xp.assert_equal(
        labels, [reference.vote(y[r], d, weights, tie_break, scales[r]) for d, r in near]
    )
    xp.assert_equal(means, [reference.mean(y[r], w) for (_, r), w in zip(near, each, strict=True)])
    expected = [
        [reference.mean(y[r] == c, w) for c in np.unique(y)]
        for (_, r), w in zip(near[:3], each, strict=False)
    ]
    xp.assert_equal(shares[: len(expected), :], expected)


@given(
    st.lists(st.floats(allow_nan=False), min_size=1, max_size=6),
    st.sampled_from([40, 300, 6000]),
    st.floats(0, 1),
    st.integers(0, 2**16),
)
def test_selection_among_uneven_values(marks, n, share, seed):
    """The kernels' buckets and interpolation meet ties, outliers, infinities and every exponent."""
    rng, k = np.random.default_rng(seed), 1 + int(share * (n - 1))
    even, spread = rng.normal(size=n), rng.normal(size=n) * 10.0 ** rng.integers(-300, 300, n)
    marked = np.where(rng.random((3, n)) < [[0.01], [0.5], [1]], rng.choice(marks, (3, n)), even)
    values = np.vstack([even, np.sort(even)[::-1], spread, rng.uniform(-1, 1, n) * 1.7e308, marked])
    with knn_xp.config_context(compiled=True):
        _, columns = knn_xp.top_k(values, k, mode="smallest")
    np.testing.assert_array_equal(columns, np.argsort(values, kind="stable")[:, :k])
