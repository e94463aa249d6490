"""The late-interaction score of ColBERT."""

import torch
from torch import Tensor

from ordinal_ext.ops._arguments import check_tensor, resolve_tf32
from ordinal_ext.ops._bags import layouts, maxsim_op, tracing
from ordinal_ext.ops._bags.pooling import autocast, autocasts
from ordinal_ext.ops._modes import is_tracing

_HALVES = (torch.bfloat16, torch.float16)
_FLOATS = (torch.float32, torch.float64, *_HALVES)


@tracing.unscriptable
def maxsim(
    queries: Tensor,
    documents: Tensor,
    *,
    query_mask: Tensor | None = None,
    document_mask: Tensor | None = None,
    document_lengths: Tensor | None = None,
    document_offsets: Tensor | None = None,
    candidates: Tensor | None = None,
    allow_tf32: bool | None = None,
) -> Tensor:
    """Over a query's rows, the sum of each row's highest product with a document's rows.

    Args:
        queries: `[Q, Lq, d]`.
        documents: Padded `[D, L, d]`, packed `[N, d]` or jagged; or `[Q, C, L, d]`, each query's
            own. They have the queries' dtype, or half precision if those are float32. They are
            never copied or written, so they may be a read-only memory map.
        query_mask: `[Q, Lq]`, bool or integer. Rows where it is 0 take no part.
        document_mask: `[D, L]` or `[Q, C, L]`, likewise.
        document_lengths: `[D]` or `[Q, C]`, the rows of each packed or padded document.
        document_offsets: `[D + 1]`, where each packed document starts, and then N.
        candidates: `[Q, C]`, the ids of the documents that each query meets. -1 pads a list, and
            scores minus infinity.
        allow_tf32: Let a GPU multiply float32 in TF32. By default, as torch's own products do.

    Returns:
        `[Q, D]` or `[Q, C]`, in float32 for half precision. An empty query or document scores 0.
    """
    check_tensor("queries", queries)
    documents, offsets, lengths = _unpack(
        documents, document_mask, document_lengths, document_offsets
    )
    _check_rows(queries, documents)
    queries = _cast(queries, documents)
    if query_mask is not None:
        layouts.check_mask("query_mask", query_mask, "queries", queries)
    _check_layout(documents, document_mask, offsets, lengths)
    if candidates is not None:
        _check_candidates(candidates, queries, documents)
    allow_tf32 = resolve_tf32(allow_tf32)
    if tracing.to_onnx():
        return tracing.maxsim(queries, documents, lengths, candidates, query_mask, document_mask)

    # Without them, a backward pass finds them again. A trace must not depend on the grad mode.
    keeps_winners = torch.is_grad_enabled() and not is_tracing()
    keeps_winners &= queries.requires_grad or documents.requires_grad
    corpus = [documents, offsets, lengths, document_mask]
    if documents.dim() < 4:  # one group, which all queries meet
        corpus = [None if tensor is None else tensor[None] for tensor in corpus]
    return maxsim_op.maxsim(
        queries, *corpus[:3], candidates, query_mask, corpus[3], keeps_winners, allow_tf32
    )[0]


def _unpack(
    documents: Tensor, mask: Tensor | None, lengths: Tensor | None, offsets: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The dense documents, with their offsets and lengths."""
    given = layouts.one_of(document_mask=mask, document_lengths=lengths, document_offsets=offsets)
    if isinstance(documents, Tensor) and documents.is_nested:
        return layouts.unpack_jagged("documents", documents, given)
    check_tensor("documents", documents)
    return documents, offsets, lengths


def _check_rows(queries: Tensor, documents: Tensor) -> None:
    if not is_tracing() and (
        queries.dim() != 3
        or documents.dim() not in (2, 3, 4)
        or queries.shape[-1] != documents.shape[-1]
        or (documents.dim() == 4 and queries.shape[0] != documents.shape[0])
    ):
        raise ValueError(
            "queries must be [Q, Lq, d], and documents [N, d], [D, L, d] or [Q, C, L, d], but they "
            f"have the shapes {list(queries.shape)} and {list(documents.shape)}"
        )
    if queries.device != documents.device:
        raise ValueError(f"queries is on {queries.device}, but documents is on {documents.device}")


def _cast(queries: Tensor, documents: Tensor) -> Tensor:
    """The queries in the dtype that the kernel then reads the documents as."""
    if autocasts(queries) and documents.dtype in (torch.float32, *_HALVES):
        queries = autocast(queries)
        rounds_twice = documents.dtype in _HALVES and documents.dtype != queries.dtype
        return queries.float() if rounds_twice else queries
    alike = queries.dtype == documents.dtype and queries.dtype in _FLOATS
    if not alike and not (queries.dtype == torch.float32 and documents.dtype in _HALVES):
        raise TypeError(
            "queries and documents must both be float32, float64, bfloat16 or float16, or else "
            f"float32 and half precision, but are {queries.dtype} and {documents.dtype}"
        )
    return queries


def _check_layout(
    documents: Tensor, mask: Tensor | None, offsets: Tensor | None, lengths: Tensor | None
) -> None:
    packed = documents.dim() == 2
    if packed and offsets is None and lengths is None:
        raise ValueError(
            f"packed documents, of shape {list(documents.shape)}, need document_lengths or "
            "document_offsets"
        )
    if offsets is not None and not packed:
        raise ValueError(
            f"document_offsets go with packed documents, [N, d], but those have the shape "
            f"{list(documents.shape)}; pass document_lengths"
        )
    if mask is not None:
        layouts.check_mask("document_mask", mask, "documents", documents)
    for name, counts in (("document_offsets", offsets), ("document_lengths", lengths)):
        if counts is None:
            continue
        layouts.check_integers(name, counts)
        if packed and counts.dim() != 1:
            raise ValueError(f"{name} has the shape {list(counts.shape)}, but needs one dimension")
        if not packed and not is_tracing() and counts.shape != documents.shape[:-2]:
            raise ValueError(
                f"{name} has the shape {list(counts.shape)}, but documents, of shape "
                f"{list(documents.shape)}, need {list(documents.shape[:-2])}"
            )


def _check_candidates(candidates: Tensor, queries: Tensor, documents: Tensor) -> None:
    check_tensor("candidates", candidates)
    layouts.check_integers("candidates", candidates)
    if documents.dim() == 4:
        raise ValueError(
            f"documents, of shape {list(documents.shape)}, are each query's own, so drop candidates"
        )
    if not is_tracing() and candidates.shape[:-1] != queries.shape[:1]:
        raise ValueError(
            f"candidates has the shape {list(candidates.shape)}, but must be [{len(queries)}, C]: "
            "one list for each query"
        )
