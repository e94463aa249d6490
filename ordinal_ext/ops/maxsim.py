"""The late-interaction score of ColBERT."""

import torch
from torch import Tensor

from ordinal_ext.ops._arguments import check_tensor
from ordinal_ext.ops._bags.layouts import check_mask
from ordinal_ext.ops._bags.pooling import autocast, pool_bags
from ordinal_ext.ops._bags.tracing import to_onnx, unscriptable
from ordinal_ext.ops._modes import is_tracing

_FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


@unscriptable
def maxsim(
    queries: Tensor,
    documents: Tensor,
    *,
    query_mask: Tensor | None = None,
    document_mask: Tensor | None = None,
    allow_tf32: bool | None = None,
) -> Tensor:
    """Over a query's rows, the sum of each row's highest product with a document's rows.

    Args:
        queries: `[Q, Lq, d]`.
        documents: `[D, L, d]`, which every query meets; or `[Q, C, L, d]`, each query's own.
        query_mask: `[Q, Lq]`, bool or integer. Rows where it is 0 take no part.
        document_mask: `[D, L]` or `[Q, C, L]`, likewise.
        allow_tf32: Let a GPU multiply float32 in TF32. `None` follows torch's setting.

    Returns:
        `[Q, D]` or `[Q, C]`, in float32 for half precision. An empty query or document scores 0.
    """
    check_tensor("queries", queries)
    check_tensor("documents", documents)
    queries, documents = autocast(queries), autocast(documents)
    _check_rows(queries, documents)
    if query_mask is not None:
        check_mask("query_mask", query_mask, "queries", queries)
    if document_mask is not None:
        check_mask("document_mask", document_mask, "documents", documents)

    # Each document is a bag, and each row of a query is a filter.
    count, rows, _ = queries.shape
    own = documents.dim() == 4
    mask = document_mask.flatten(0, -2) if document_mask is not None else None
    maxima = pool_bags(
        documents.flatten(0, -3),
        queries.flatten(0, 1),
        None,
        (None, None, mask, None, None),
        allow_tf32=allow_tf32,
        groups=(count or 1) if own else 1,
        wide=True,
    )
    assert isinstance(maxima, Tensor)
    if own:
        maxima = maxima.reshape(count, documents.shape[1], rows)
    else:
        maxima = maxima.reshape(documents.shape[0], count, rows).transpose(0, 1)
    if query_mask is not None:
        maxima = torch.where(query_mask.bool()[:, None], maxima, 0)
    if to_onnx():  # whose runtimes may lack float64
        return maxima.sum(2)
    # The order of a sum depends on the shapes and the padding. In float64 that all but never shows.
    return maxima.sum(2, dtype=torch.float64).to(maxima.dtype)


def _check_rows(queries: Tensor, documents: Tensor) -> None:
    own = documents.dim() == 4
    if is_tracing():  # sizes are then tensors, and comparing them warns
        if own and not to_onnx():
            raise RuntimeError(
                "torch.jit.trace would fix the number of queries that have their own candidates; "
                "use torch.export"
            )
    elif (
        queries.dim() != 3
        or documents.dim() not in (3, 4)
        or queries.shape[-1] != documents.shape[-1]
        or (own and queries.shape[0] != documents.shape[0])
    ):
        raise ValueError(
            "queries must be [Q, Lq, d], and documents [D, L, d] or [Q, C, L, d], but they have "
            f"the shapes {list(queries.shape)} and {list(documents.shape)}"
        )
    if queries.dtype != documents.dtype or queries.dtype not in _FLOATS:
        raise TypeError(
            "queries and documents must both be float32, float64, bfloat16 or float16, but are "
            f"{queries.dtype} and {documents.dtype}"
        )
    if queries.device != documents.device:
        raise ValueError(f"queries is on {queries.device}, but documents is on {documents.device}")
