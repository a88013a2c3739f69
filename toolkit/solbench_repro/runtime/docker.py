"""A judge in a locked-down Docker container."""

import os
import socket
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException
from docker.types import DeviceRequest, LogConfig, Mount
from docker.utils.socket import STDOUT, SocketError, frames_iter
from requests import RequestException

from solbench_repro.errors import MachineError
from solbench_repro.record import setup
from solbench_repro.runtime.interface import JudgeConnection, Limits
from solbench_repro.runtime.staging import MOUNT_POINT, Staging, is_in_use, judge_environment
from solbench_repro.signals import uninterrupted

OWNER_LABEL = "solbench-repro.owner"
_STAGING_LABEL = "solbench-repro.staging"
_NOBODY = "65534:65534"


@dataclass(frozen=True)
class _GpuRoute:
    """One way to ask an engine for a GPU."""

    request: Any = None
    visible: str = "void"
    """CUDA's own images ask for every GPU."""
    runtime: str | None = None


class DockerRuntime:
    sets_limits = True

    def __init__(self, engine: Any, image_id: str, image: setup.Image, limits: Limits):
        """Containers start from `image_id`, so a tag that moves meanwhile changes nothing."""
        self._engine = engine
        self._image_id = image_id
        self._limits = limits
        self.record = setup.Runtime(name="docker", isolated=True, pinned=True, image=image)
        self.stack_id = f"docker {image.digest}"
        self.remedy = (
            "The image needs python3 (3.11 or newer) on its PATH, with torch, for any user; "
            "and the engine must be on this host."
        )

    def visible_path(self, staging: Staging, staged: Path) -> str:
        return staging.mounted_path(staged)

    @contextmanager
    def launch(self, staging: Staging, gpu_uuid: str | None) -> Iterator[JudgeConnection]:
        self._remove_abandoned()
        refusals = []
        for route in self._gpu_routes(gpu_uuid) if gpu_uuid else [_GpuRoute()]:
            with ExitStack() as cleanup:
                try:
                    line = self._start(cleanup, staging, gpu_uuid, route)
                except APIError as error:
                    refusals.append(str(error.explanation))
                    continue
                yield line
                if line.has_ended:
                    # Raises if it was the engine that died, for which no solution is to blame.
                    self._engine.ping()
                return
        remedy = self.remedy
        if gpu_uuid and not any("executable file not found" in words for words in refusals):
            remedy = (
                "To give containers a GPU, install the NVIDIA Container Toolkit, and run "
                "`nvidia-ctk cdi generate` or `nvidia-ctk runtime configure`."
            )
        raise MachineError(f"The container did not start: {'; '.join(refusals)}. {remedy}")

    def _gpu_routes(self, uuid: str) -> Iterator[_GpuRoute]:
        """CDI first: the classic hook can lose the GPU when systemd reloads."""
        yield _GpuRoute(DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={uuid}"]))
        classic = DeviceRequest(driver="nvidia", device_ids=[uuid], capabilities=[["gpu"]])
        yield _GpuRoute(classic, visible=uuid)
        # That hook refuses to run where the toolkit is set to another mode than legacy.
        if "nvidia" in self._engine.info().get("Runtimes", {}):
            yield _GpuRoute(visible=uuid, runtime="nvidia")

    def _start(
        self, cleanup: ExitStack, staging: Staging, gpu_uuid: str | None, route: _GpuRoute
    ) -> JudgeConnection:
        with uninterrupted():
            container = self._create(staging, gpu_uuid, route)
            cleanup.callback(self._remove, container)
        streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
        attachment = self._engine.attach_socket(container, params=streams)
        connection = getattr(attachment, "_sock", attachment)
        line = JudgeConnection(connection.sendall)
        reader = threading.Thread(target=_read, args=(attachment, line), daemon=True)
        reader.start()
        cleanup.callback(_detach, attachment, connection, reader)
        self._engine.start(container)
        return line

    def _create(self, staging: Staging, gpu_uuid: str | None, route: _GpuRoute) -> Any:
        memory = self._limits.memory_bytes or self._engine.info()["MemTotal"] * 3 // 4
        scratch = self._limits.scratch_bytes or memory // 4
        # A rootless engine may be unable to.
        confines = staging.is_confined and self._engine.info().get("CPUSet")
        return self._engine.create_container(
            self._image_id,
            entrypoint=["python3"],
            command=staging.judge_arguments(gpu_uuid, "/tmp"),
            working_dir=str(MOUNT_POINT),
            user=_NOBODY,
            hostname="solbench",
            environment={
                **judge_environment(gpu_uuid, "/tmp"),
                "NVIDIA_VISIBLE_DEVICES": route.visible,
                "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
            },
            use_config_proxy=False,
            # If we are killed, stdin closes, the judge leaves and the engine removes the container.
            stdin_open=True,
            labels={OWNER_LABEL: _owner(), _STAGING_LABEL: str(staging.root)},
            healthcheck={"test": ["NONE"]},
            host_config=self._engine.create_host_config(
                auto_remove=True,
                init=False,
                network_mode="none",
                ipc_mode="private",
                # The toolkit's hooks write to the root, which runc seals only after them.
                read_only=True,
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                mem_limit=memory,
                memswap_limit=memory,
                cpuset_cpus=",".join(map(str, staging.cores)) if confines else None,
                pids_limit=self._limits.processes,
                tmpfs={"/tmp": f"rw,exec,nosuid,nodev,mode=1777,size={scratch}"},
                mounts=[Mount(str(MOUNT_POINT), str(staging.shown), "bind", read_only=True)],
                device_requests=route.request and [route.request],
                runtime=route.runtime,
                group_add=gpu_groups() if gpu_uuid else None,
                log_config=LogConfig(type=LogConfig.types.NONE),
            ),
        )

    def _remove(self, container: Any) -> None:
        # It may be gone or going already. If the engine is, the next run sweeps up.
        with uninterrupted(), suppress(DockerException, RequestException):
            with suppress(APIError):
                self._engine.remove_container(container, force=True, v=True)
            self._engine.wait(container, timeout=60, condition="removed")

    def _remove_abandoned(self) -> None:
        ours = {"label": f"{OWNER_LABEL}={_owner()}"}
        for container in self._engine.containers(all=True, filters=ours):
            if not is_in_use(Path(container["Labels"][_STAGING_LABEL])):
                self._remove(container)


def _owner() -> str:
    return f"{os.getuid()}@{socket.gethostname()}"


def gpu_groups(devices: Path = Path("/dev")) -> list[str]:
    """A shared host may open its GPUs to one group only. The toolkit keeps the nodes' modes."""
    nodes = [node.stat() for node in devices.glob("nvidia*") if not node.is_dir()]
    return sorted({str(n.st_gid) for n in nodes if n.st_gid and not n.st_mode & stat.S_IWOTH})


def _read(attachment: Any, line: JudgeConnection) -> None:
    with suppress(OSError, ValueError, SocketError):
        for stream, data in frames_iter(attachment, tty=False):
            (line.feed_stdout if stream == STDOUT else line.feed_stderr)(data)
    line.feed_end()


def _detach(attachment: Any, connection: socket.socket, reader: threading.Thread) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    reader.join()
    attachment._response.close()
    connection.close()
