"""Signed bundles: keys, writing, and verification."""

from solbench_repro.bundle.archives import Archive, read_bundles, read_results, verify_path
from solbench_repro.bundle.keys import SigningKey, generate_key, load_signing_key
from solbench_repro.bundle.trust import Trust
from solbench_repro.bundle.verification import Bundle, verify_bundle
from solbench_repro.record import layout
from solbench_repro.record.contents import Record
from solbench_repro.runtime.workers import worker_processes

__all__ = [
    "Archive",
    "Bundle",
    "Record",
    "SigningKey",
    "Trust",
    "generate_key",
    "layout",
    "load_signing_key",
    "read_bundles",
    "read_results",
    "verify_bundle",
    "verify_path",
    "worker_processes",
]
