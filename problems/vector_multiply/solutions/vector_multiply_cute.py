from cutlass import cute
from cutlass.cute.runtime import from_dlpack

THREADS = 256
compiled = {}


@cute.kernel
def multiply_vectors(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor):
    index = cute.arch.block_idx()[0] * THREADS + cute.arch.thread_idx()[0]
    if index < cute.size(c):
        c[index] = a[index] * b[index]


@cute.jit
def launch(a: cute.Tensor, b: cute.Tensor, c: cute.Tensor):
    blocks = (cute.size(c) + THREADS - 1) // THREADS
    multiply_vectors(a, b, c).launch(grid=(blocks, 1, 1), block=(THREADS, 1, 1))


def run(a, b, c):
    tensors = [from_dlpack(tensor) for tensor in (a, b, c)]
    if len(c) not in compiled:
        compiled[len(c)] = cute.compile(launch, *tensors)
    compiled[len(c)](*tensors)
