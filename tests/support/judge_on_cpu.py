"""The command line, for a host whose GPUs are stand-ins: they have clocks, but run no kernels."""

from solbench_repro.cli import main
from solbench_repro.runtime.docker import DockerRuntime
from solbench_repro.runtime.native import NativeRuntime


def without_gpu(launch):
    return lambda runtime, staging, gpu_uuid: launch(runtime, staging, None)


for runtime in (NativeRuntime, DockerRuntime):
    runtime.launch = without_gpu(runtime.launch)

if __name__ == "__main__":
    main()
