"""The filter's inner loop: a register tile of int16 products, with the score's test fused in.

It is written in portable LLVM vector IR and shaped to the processor. On x86 each int32 lane
multiplies and adds a pair of features (vpmaddwd, or vpdpwssd with VNNI). On Arm each lane takes
one feature (smlal), which matches the rate of its float32 multiply-add on half the bytes.
"""

import platform
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from knn_xp.kernels.cpu.compiler import FEATURES
from knn_xp.kernels.cpu.lanes import I32, I64, address, call_llvm, shuffled, splat

I16, F32 = ir.IntType(16), ir.FloatType()


class Shape(NamedTuple):
    """`queries` x `vectors` registers of `lanes` sums, each taking `group` features a step."""

    lanes: int
    vectors: int
    queries: int
    group: int

    @property
    def rows(self) -> int:
        return self.lanes * self.vectors


def shape_for(machine: str, flags: list[str]) -> Shape | None:
    """The tile that fills a processor's registers, or None if BLAS would be faster there."""
    if machine.lower() in ("aarch64", "arm64"):
        return Shape(4, 4, 6, 1)
    if machine.lower() not in ("x86_64", "amd64"):
        return None
    if "+avx512bw" in flags:
        return Shape(16, 4, 6, 2)
    return Shape(8, 2, 6, 2) if "+avx2" in flags else Shape(4, 2, 5, 2)


NATIVE = shape_for(platform.machine(), FEATURES)


def emit_tile(builder: Any, shape: Shape, steps: Any, pointer: Any) -> Any:
    """Emit the tile. `pointer(name, offset, count)` addresses the arrays of `score_tile`."""
    lanes, vectors, queries, group = shape
    sums, scores = ir.VectorType(I32, lanes), ir.VectorType(F32, lanes)
    narrow, wide = (ir.VectorType(element, lanes * group) for element in (I16, I32))

    def load(name: str, offset: Any, count: int) -> Any:
        offset = I64(offset) if isinstance(offset, int) else offset
        return builder.load(pointer(name, offset, count), align=1)

    def broadcast(name: str, offset: Any, count: int, element: Any) -> Any:
        return splat(builder, builder.bitcast(load(name, offset, count), element), lanes)

    def index(step: Any, width: int, position: int) -> Any:
        return builder.mul(builder.add(builder.mul(step, I64(width)), I64(position)), I64(group))

    totals = [[cgutils.alloca_once(builder, sums) for _ in range(vectors)] for _ in range(queries)]

    def multiply(step: Any, *, first: bool = False) -> None:
        rows = [
            builder.sext(load("rows", index(step, shape.rows, v * lanes), lanes * group), wide)
            for v in range(vectors)
        ]
        for q in range(queries):
            word = broadcast("queries", index(step, queries, q), group, ir.IntType(16 * group))
            query = builder.sext(builder.bitcast(word, narrow), wide)
            for row, total in zip(rows, totals[q], strict=True):
                products = builder.mul(row, query)
                if group == 2:
                    pairs = (
                        shuffled(builder, products, products, range(i, 2 * lanes, 2))
                        for i in (0, 1)
                    )
                    products = builder.add(*pairs)
                builder.store(
                    products if first else builder.add(builder.load(total), products), total
                )

    def score(q: int, v: int) -> Any:
        total = builder.sitofp(builder.load(totals[q][v]), scores)
        scaled = builder.fmul(total, load("row_terms", v * lanes, lanes))
        offset = load("row_terms", shape.rows + v * lanes, lanes)
        return call_llvm(builder, "fmuladd", scaled, broadcast("query_terms", q, 1, F32), offset)

    def any_of(mask: Any) -> Any:
        return builder.icmp_unsigned(
            "!=", builder.bitcast(mask, ir.IntType(lanes)), ir.IntType(lanes)(0)
        )

    multiply(I64(0), first=True)
    with cgutils.for_range(builder, steps, start=I64(1)) as loop:
        multiply(loop.index)
    results = [[score(q, v) for v in range(vectors)] for q in range(queries)]
    passed = []
    for q, own in enumerate(results):
        least = reduce(lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), own)
        passed.append(
            builder.fcmp_ordered("<=", least, broadcast("query_terms", queries + q, 1, F32))
        )
    hits = cgutils.alloca_once_value(builder, I64(0))
    with builder.if_then(any_of(reduce(builder.or_, passed)), likely=False):
        for q, own in enumerate(results):
            for v, vector in enumerate(own):
                builder.store(
                    vector, pointer("scores", I64(q * shape.rows + v * lanes), lanes), align=1
                )
            hit = builder.shl(builder.zext(any_of(passed[q]), I64), I64(q))
            builder.store(builder.or_(builder.load(hits), hit), hits)
    return builder.load(hits)


ARRAYS = ("queries", "query_terms", "rows", "row_terms", "scores")


@intrinsic
def score_tile(
    typing: Any, queries: Any, query_terms: Any, rows: Any, row_terms: Any, scores: Any
) -> Any:
    """Score a panel of queries against a panel of rows. Returns a bit for each query with a hit.

    Panels are int16 (steps, width * group). `query_terms` holds the queries' factors, then their
    limits; `row_terms` the rows' factors, then their offsets. If any query has a hit, `scores`
    gets all (queries, rows).
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pointer(name: str, offset: Any, count: int) -> Any:
            at = ARRAYS.index(name)
            return address(context, builder, signature.args[at], args[at], offset, count)

        assert NATIVE is not None
        steps = builder.extract_value(context.make_array(rows)(context, builder, args[2]).shape, 0)
        return emit_tile(builder, NATIVE, steps, pointer)

    return types.int64(queries, query_terms, rows, row_terms, scores), lower
