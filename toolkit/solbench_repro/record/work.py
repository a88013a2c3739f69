"""What a workload must move and compute, by its problem alone."""

import math

from solbench_repro.problem import Definition, Workload
from solbench_repro.problem.definition import BYTES_OF_DTYPE
from solbench_repro.record.evidence import Counted, Work


def count_work(definition: Definition, workload: Workload) -> Work:
    axes = definition.resolve_axes(workload.axes)
    counts = {
        name: Counted(value=value, method="declared")
        for name, value in definition.work.resolve(axes).items()
    }
    # Custom and stored inputs often index into tables that are read only in part.
    is_plain = all(source.type in ("random", "scalar") for source in workload.inputs.values())
    if "bytes" not in counts and is_plain and (size := _tensor_bytes(definition, axes)) < 2**53:
        counts["bytes"] = Counted(value=size, method="tensor_sizes")
    dtypes = {spec.dtype for spec in definition.inputs.values()} - {"bool"}
    return Work(**counts, narrow=any(BYTES_OF_DTYPE[dtype] == 1 for dtype in dtypes))


def _tensor_bytes(definition: Definition, axes: dict[str, int]) -> int:
    total = 0
    for specs in (definition.inputs, definition.outputs):
        for spec in specs.values():
            if (shape := spec.resolve_shape(axes)) is not None:
                # A random float4 input is declared by its values, two to a byte.
                packing = 2 if specs is definition.inputs and "float4" in spec.dtype else 1
                total += math.prod(shape) * BYTES_OF_DTYPE[spec.dtype] // packing
    return total
