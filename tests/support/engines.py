"""Real Docker engines, named by the environment. `.ci/run` starts them."""

import json
import os
import shutil
import subprocess
from contextlib import closing

import docker
import pytest

from support.problems import cli, missing

# They share the engine and its `cpu` image, so they run one after another.
needs_engine = pytest.mark.xdist_group("engine")


def connect(host=None):
    return closing(docker.DockerClient(base_url=host) if host else docker.from_env())


@pytest.fixture(scope="session")
def engine():
    if not os.environ.get("SOLBENCH_TEST_BASE"):
        missing("SOLBENCH_TEST_BASE does not name a base image in a Docker Engine for the tests")
    with connect() as client:
        yield client


@pytest.fixture(scope="session")
def other_engine_host():
    return os.environ.get("SOLBENCH_TEST_OTHER_ENGINE") or missing(
        "SOLBENCH_TEST_OTHER_ENGINE does not name an engine with the other image store"
    )


@pytest.fixture(scope="session")
def cpu_image(engine, private_home):
    base = os.environ["SOLBENCH_TEST_BASE"]
    return json.loads(cli("image", "build", "cpu", "--base", base, "--json", expect=0).stdout)


@pytest.fixture
def small_file_system(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        missing("a small file system cannot be mounted without root")
    yield folder
    subprocess.run(["umount", folder], check=True)


def our_containers(engine):
    return engine.api.containers(all=True, filters={"label": "solbench-repro.owner"})
