"""The judge and its candidates: the only code that imports torch or runs a kernel.

This package is copied into the runtime and started there under another name, so it uses
relative imports, and nothing but the standard library and what an image holds.
"""
