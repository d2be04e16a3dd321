"""The filter on CUDA: float16 codes multiplied on tensor cores, then one kernel for each tile."""

from knn_xp.core.embeddings import Embedding
from knn_xp.core.formulas import Formula
from knn_xp.core.quantise import FLOAT_LIMIT, Probe
from knn_xp.core.select import Found
from knn_xp.core.sketch import Costs
from knn_xp.kernels.cuda import launch, runtime
from knn_xp.kernels.cuda.kernels import FilterJob
from knn_xp.kernels.scores import Limits
from knn_xp.search.products import ProductCell, with_canaries


class TensorCoreCell(ProductCell):
    # Writing and reading a product in memory takes as long as multiplying this many features.
    costs = Costs(overhead=512, survivor=1000, limit=FLOAT_LIMIT, visit=1e9)
    code_dtype = "float16"
    score_bytes = 5

    def scan_tiles(
        self, formula: Formula, embedding: Embedding, probe: Probe, found: Found
    ) -> Found:
        codes, rounding = self.quantise(probe.points)
        codes = with_canaries(codes)
        limits = Limits(self.frame, rounding, probe.allowance, embedding.stretch)
        ranking = launch.begin(formula, probe.queries, found, len(self.tiles[0].rows))
        for rows, tile_codes, factor, offset in self.tiles:
            # No name holds the products, so the next tile's take their place in the memory pool.
            launch.filter_tile(
                FilterJob(
                    ranking,
                    limits,
                    self.X,
                    runtime.product(codes, tile_codes),
                    rows,
                    factor,
                    offset,
                )
            )
        return launch.end(ranking)
