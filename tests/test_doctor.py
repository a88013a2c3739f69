"""`doctor`: each item, with a remedy for each miss."""

import json
from dataclasses import replace
from pathlib import Path

from support.bundles import write_bundle
from support.engines import needs_engine
from support.problems import ROOT, cli


def findings(output):
    found = {finding["item"]: finding for finding in json.loads(output)}
    assert all(bool(item["remedy"]) == (item["verdict"] != "ok") for item in found.values())
    return found


def test_what_an_image_needs(gpus, tmp_path):
    gpu = gpus.add("h100", driver="570.1", processes=1, reasons=0x4)
    gpus.env["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"
    found = findings(gpus.cli("doctor", "--image", "b200-v1.1", "--json", expect=3))
    misses = [name for name, item in found.items() if item["verdict"] == "miss"]
    assert misses == ["GPU", "Driver", "Docker Engine"]
    assert "--image h100-v1.1" in found["GPU"]["remedy"]
    assert found["Throttling"]["found"] == "power_cap"
    assert found["Other GPU processes"]["verdict"] == "warn"
    assert gpu.changes == []


def test_what_a_bundle_recorded(gpus, tmp_path):
    gpus.add("h100"), gpus.add("b200")
    gpus.env["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"
    doctor = ["doctor", ROOT / "examples/rmsnorm-h100.zip", "--json"]
    found = findings(gpus.cli(*doctor, expect=3))
    assert [found[item]["verdict"] for item in ("GPU", "ECC", "Driver")] == ["ok", "ok", "warn"]
    assert findings(gpus.cli(*doctor, "--gpu", "1", expect=3))["GPU"]["verdict"] == "miss"


def test_the_machine_that_made_a_bundle_matches_it(evaluation, key):
    # A GPU run also records these two, which are no Python packages.
    software = evaluation.setup.software
    libraries = software.libraries | {"nvcc": "13.0.88", "cutlass": "4.3.5"}
    setup = evaluation.setup.model_copy(
        update={"software": software.model_copy(update={"libraries": libraries})}
    )
    bundle = write_bundle(replace(evaluation, setup=setup), key, Path("b.zip"))
    found = findings(cli("doctor", bundle, "--json", expect=0).stdout)
    assert {item["verdict"] for item in found.values()} == {"ok"} and "torch" in found


@needs_engine
def test_a_container_is_tried(cpu_image):
    found = findings(cli("doctor", "--image", "cpu", "--json", expect=0).stdout)
    assert found["Image"]["found"] == cpu_image["digest"]
    assert found["Container"]["found"].startswith("works")
