"""Which rewrites answer which findings. It imports none of them, so that a clean check never loads LibCST."""

from tpuready.records.findings import Finding

# Findings are repaired in this order, and each one's rewrites are tried in theirs.
REWRITES: dict[str, tuple[str, ...]] = {
    "removed-api": ("converted_model", "image_generator", "old_optimizer", "rename", "obsolete", "file_suffix"),
    "tpu-address": ("address",),
    "tpu-not-used": ("new_strategy", "jax_distribution"),
    "variable-outside-scope": ("scope",),
    "step-outside-strategy": ("tape_loop", "shared_batches", "jax_distribution"),
    "run-outside-function": ("graph_call",),
    "per-replica-value": ("reduce_results",),
    "loss-reduction": ("loss_reduction",),
    "shape-mismatch": ("core_rows",),
    "unknown-shape": ("pin_shape",),
    "dynamic-shape": ("pin_shape", "full_batches"),
    "unsupported-op": ("augmentation", "soft_placement"),
    "unsupported-dtype": ("soft_placement", "text_layer", "single_precision"),
    "ragged-input": ("dense_rows",),
    "loss-scaling": ("loss_scale",),
    "label-out-of-range": ("more_classes",),
    "out-of-memory": ("batch_size",),
    "near-memory-limit": ("batch_size",),
    "batch-not-divisible": ("every_row", "batch_size", "full_batches"),
    "empty-replica-batch": ("batch_size", "full_batches"),
    "partial-batch": ("every_row", "core_rows", "full_batches"),
    "data-exhausted": ("repeat",),
    "recompilation": ("one_length",),
}


def may_repair(finding: Finding, path: str) -> bool:
    """Notes need no repair, and only the program's own file is ever written."""
    return finding.severity != "note" and finding.code in REWRITES and finding.location.path == path
