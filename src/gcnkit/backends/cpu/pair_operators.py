"""Numba implementations of the dense operators in ``PairOperators``."""

from typing import Any, override

import numpy as np
import torch
from torch import Tensor

from gcnkit.backends.dispatch import get_thread_count, to_array
from gcnkit.backends.pair_operators import PairOperators, SortedGraph, TopK
from gcnkit.kernels.pairs import add_product_gradient
from gcnkit.kernels.sparse_product import compute_sddmm
from gcnkit.kernels.top_k import push_scores
from gcnkit.kernels.walks import sum_windows

# The shape of a block of scores that fits the cache.
_BLOCK_ROWS, _BLOCK_COLUMNS = 256, 2048


class CpuPairOperators(PairOperators):
    """Overrides the operators whose PyTorch forms allocate large temporary tensors."""

    @override
    def compute_pair_products(self, x: Tensor, pairs: Tensor) -> Tensor:
        return _PairProducts.apply(x, to_array(pairs))

    @override
    def add_window_sums(self, walks: Tensor, window: int, x: Tensor, out: Tensor) -> None:
        # Threads divide the columns among them.
        thread_count = min(get_thread_count(walks.numel() * x.shape[1] // 2), x.shape[1])
        scratch = np.empty((thread_count, x.shape[1]), np.float32)
        sum_windows(thread_count, to_array(walks), window, to_array(x), scratch, out.numpy())

    @override
    def find_row_maxima(self, scores: Tensor) -> np.ndarray:
        return to_array(scores).argmax(1)  # NumPy's is vectorized, and PyTorch's is not.

    @override
    def select_top_k(
        self,
        queries: Tensor,
        keys: Tensor,
        sources: np.ndarray,
        targets: np.ndarray,
        excluded: SortedGraph,
        top: TopK,
    ) -> None:
        for row_start in range(0, len(sources), _BLOCK_ROWS):
            rows = slice(row_start, row_start + _BLOCK_ROWS)
            for start in range(0, len(keys), _BLOCK_COLUMNS):
                block = to_array(queries[rows] @ keys[start : start + _BLOCK_COLUMNS].T)
                arrays = excluded.indptr, excluded.indices, sources[rows], targets[start:], block
                push_scores(
                    get_thread_count(block.size), *arrays, top.scores[rows], top.nodes[rows]
                )


class _PairProducts(torch.autograd.Function):
    """Dot products of pairs of rows, without gathering the rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pairs: np.ndarray) -> Tensor:
        ctx.save_for_backward(x)
        ctx.pairs, rows, out = pairs, to_array(x), np.empty(pairs.shape[1], np.float32)
        compute_sddmm(get_thread_count(len(out) * x.shape[1]), *pairs, rows, rows, out)
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x = to_array(ctx.saved_tensors[0])
        out, thread_count = np.zeros_like(x), get_thread_count(len(gradient) * x.shape[1] // 4)
        add_product_gradient(thread_count, ctx.pairs, to_array(gradient), x, out)
        return torch.from_numpy(out), None
