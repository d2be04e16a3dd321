"""Proves that the tests bite: `python -m tests.mutants` plants faults, and each must be caught."""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.processes import ROOT, start

# (the fault, its file, the right code, the wrong code, the tests that must then fail)
MUTANTS = [
    (
        "the filter ignores the rows' rounding",
        "core/quantise.py",
        "near = reach + frame.share * span",
        "near = reach",
        "shell and filter",
    ),
    (
        "the filter ignores the query's rounding",
        "core/quantise.py",
        "apart = near + query.error",
        "apart = near",
        "shell and filter",
    ),
    (
        "int16 codes are taken to be exact",
        "kernels/cpu/packing.py",
        "scale * (math.sqrt(features) / 2)",
        "scale * 0",
        "shell and filter",
    ),
    (
        "the coarse filter has no slack",
        "kernels/cpu/coarse.py",
        "(1 + 2.0**-20) + self.slack",
        "(1 + 2.0**-20)",
        "finer and filter",
    ),
    (
        "a plane drops ties",
        "kernels/cpu/walk.py",
        "gap) <= bound",
        "gap) < bound",
        "(test_ties or tile_edges or many_copies) and tree",
    ),
    (
        "a box or a leaf drops ties",
        "kernels/cpu/walk.py",
        "bits(keys <= bound)",
        "bits(keys < bound)",
        "test_ties and tree",
    ),
    (
        "the tree overcounts copies",
        "kernels/cpu/tree_build.py",
        "+ least",
        "+ 4 * least",
        "many_copies and tree",
    ),
    (
        "a rough sum has no margin",
        "kernels/cpu/rough.py",
        "narrow * (d / 8 + 16)",
        "narrow * 0",
        "float32_sum_resolves and rough",
    ),
    (
        "a rough sum may overflow",
        "kernels/cpu/rough.py",
        "if bound < HUGE else",
        "if bound < math.inf else",
        "overflow_or_vanish and rough",
    ),
    (
        "a leaf's float32 sums have no margin",
        "kernels/cpu/screening.py",
        "(len(query) + 8) * 2.0**-23",
        "0",
        "on_the_bound_among",
    ),
    (
        "a query loses nothing in float32",
        "kernels/cpu/screening.py",
        "math.sqrt(bound) + moved",
        "math.sqrt(bound)",
        "between_float32_rows and tree",
    ),
    (
        "threads put later copies first",
        "kernels/cpu/halving.py",
        "split)[: ties[i]]",
        "split)[::-1][: ties[i]]",
        "many_threads_build",
    ),
    (
        "zero rows leave the sphere tight",
        "kernels/cpu/filter.py",
        " and not packed.zero_rows[0]",
        "",
        "zero_rows_displace and filter",
    ),
    (
        "a merge drops ties",
        "core/select.py",
        "keys <= gather(found.bound",
        "keys < gather(found.bound",
        "test_ties and core",
    ),
    (
        "ties go to the last row",
        "kernels/shortlist.py",
        "(row < other_row)",
        "(row > other_row)",
        "test_ties and direct",
    ),
    (
        "the radius leaves out its boundary",
        "search/radius.py",
        "<= self.radius",
        "< self.radius",
        "boundary and core",
    ),
    (
        "a key is summed from the right",
        "core/formulas.py",
        "total, feature(a, j) - feature(b, j))",
        "total, feature(a, a.shape[0] - j) - feature(b, a.shape[0] - j))",
        "test_metrics and core",
    ),
    (
        "a mean is summed in pairs",
        "core/exact.py",
        "np.add.accumulate(values, axis=1)[:, -1]",
        "values.sum(axis=1)",
        "safe_operations",
    ),
    (
        "the canary is ignored",
        "search/products.py",
        "float(products[-1, -1]) == CANARY**2",
        "True",
        "lowered_precision_is_caught",
    ),
    (
        "a grid's proof halves its margin",
        "grid/proof.py",
        "margin = 2 * radius",
        "margin = radius",
        "grid_equals and core",
    ),
]


def survives(file, right, wrong, tests):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("knn_xp", "tests", "benchmarks"):
            shutil.copytree(
                ROOT / name, Path(folder, name), ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(ROOT / "pyproject.toml", folder)
        source = Path(folder, "knn_xp", file)
        assert source.read_text().count(right) == 1, f"{file} has no single {right!r}"
        source.write_text(source.read_text().replace(right, wrong))
        files = [f"tests/test_{name}.py" for name in ("search", "functions", "grid", "large_jobs")]
        process = start(
            "-m", "pytest", "-x", "-q", *files, "-k", tests, cwd=folder, PYTHONPATH=folder
        )
        return "AssertionError" not in process.communicate()[0] or process.returncode != 1


if __name__ == "__main__":
    survivors = 0
    for fault, *mutation in MUTANTS:
        survivors += (alive := survives(*mutation))
        print("SURVIVED:" if alive else "caught:", fault, flush=True)
    sys.exit(survivors)
