"""KernelIndex manifests, their digests, and the evidence and statistics behind them."""

from solbench_repro.record.identity import comparison_key, correctness_key, manifest_digest
from solbench_repro.record.manifest_files import DigestedManifest, digest_manifests
from solbench_repro.record.manifests import validate_manifest

__all__ = [
    "DigestedManifest",
    "comparison_key",
    "correctness_key",
    "digest_manifests",
    "manifest_digest",
    "validate_manifest",
]
