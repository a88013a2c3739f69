"""Signed bundles: keys, writing, and verification."""

from solbench_repro.bundle.keys import SigningKey, generate_key, load_signing_key
from solbench_repro.bundle.trust import Trust
from solbench_repro.bundle.verification import Bundle, verify_bundle

__all__ = ["Bundle", "SigningKey", "Trust", "generate_key", "load_signing_key", "verify_bundle"]
