"""Rerunning a bundle, and comparing bundles."""
