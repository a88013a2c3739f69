"""All that is copied into the container: the only code that imports torch or runs a kernel.

It is started there under another name, so it uses relative imports, and nothing but the standard
library and what an image holds. Each party has a folder, and none imports another's.
"""

LAYER_FOLDER = "layer"
"""Where the host stages the packages that are added to an image, beside this folder."""
DEVICE_FOLLOWS = "-"
"""In place of the device's kind among the judge's arguments: its first line will name the GPU."""
HIDDEN_PATHS_VARIABLE = "SOLBENCH_HIDDEN_PATHS"
"""A JSON list of what no solution may read, for a judge that has no container."""
