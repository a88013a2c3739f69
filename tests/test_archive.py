"""Archives: an RO-Crate under a signed index."""

import json
import shlex
import subprocess
import zipfile
from pathlib import Path

import pytest

from solbench_repro.bundle import Trust, generate_key, read_bundles, verify_bundle, verify_path
from solbench_repro.errors import DamagedBundleError, InputError, UnknownSignerError
from solbench_repro.publish.archiving import ArchiveOptions, write_archive
from solbench_repro.publish.citations import Credit
from solbench_repro.publish.copies import copy_bundle
from solbench_repro.publish.exports import export
from support.bundles import rezip, slowed, unzip, write_bundle
from support.engines import needs_engine
from support.problems import cli, program, write_problem

ANYONE = Trust.any_signer()


@pytest.fixture(scope="module")
def archivist(tmp_path_factory):
    return generate_key(tmp_path_factory.mktemp("archivist") / "key")


@pytest.fixture(scope="module")
def archive(tmp_path_factory, evaluation, awkward, key, archivist):
    folder = tmp_path_factory.mktemp("archive")
    whole = verify_bundle(write_bundle(evaluation, key, folder / "whole.zip"), ANYONE)
    copy_bundle(whole, folder / "public.zip", ["problem"])
    options = ArchiveOptions(credit=Credit(["Family, Given"], doi="10.1234/a"), licence="CC-BY-4.0")
    bundles = read_bundles([awkward, folder / "public.zip", awkward], ANYONE)
    write_archive(bundles, folder / "archive.zip", archivist, options)
    return folder / "archive.zip"


def unpack(archive):
    with zipfile.ZipFile(archive) as packed:
        packed.extractall("ARCHIVE")
    return Path("ARCHIVE")


def test_its_own_instructions_verify_it(archive):
    lines = (unpack(archive) / "README.md").read_text().splitlines()
    command = next(shlex.split(line) for line in lines if "solbench-repro verify" in line)
    words = cli(*command[1:], expect=0).stdout
    assert "1 of 2 bundles passed" in words and "parts of 1 of the bundles" in words
    assert verify_path(archive, ANYONE).digest in cli("cite", archive, expect=0).stdout
    assert cli("export", archive, "--format", "csv", expect=0).stdout.count("\n") == 1 + 3 + 2


def test_its_tables_are_those_that_export_writes(archivist):
    bundles = [*read_bundles([Path(__file__).parents[1] / "examples/paper/results"], ANYONE)]
    rename = {"triton": "Ours", "pytorch": "Eager"}
    options = ArchiveOptions(baseline="pytorch", rename=rename)
    write_archive(bundles, Path("paper.zip"), archivist, options)
    files = unzip(Path("paper.zip"))
    for name, form, headings in (
        ("speedup.tex", "latex", rename),
        ("speedup.md", "markdown", rename),
        ("speedup.csv", "csv", None),
        ("numbers.tex", "macros", None),
    ):
        assert files[f"tables/{name}"] == export(bundles, form, baseline="pytorch", rename=headings)


def test_every_signer_must_be_trusted(archive, key, archivist):
    for trusted, other in ((key, archivist), (archivist, key)):
        with pytest.raises(UnknownSignerError) as refusal:
            verify_path(archive, Trust.signers([trusted.fingerprint]))
        assert other.fingerprint in str(refusal.value)


def test_removing_changing_or_adding_a_file_names_it(archive, evaluation, key):
    files = unzip(archive)
    other = write_bundle(slowed(evaluation, 0.1), key, Path("other.zip")).read_bytes()
    assert sum(name.startswith("bundles/") for name in files) == 2
    for name in [*files, "bundles/new.zip"]:
        rest = {kept: content for kept, content in files.items() if kept != name}
        for damaged in [files | {name: other}, *[rest] * (name in files)]:
            with pytest.raises(DamagedBundleError) as refusal:
                verify_path(rezip(damaged, Path("damaged.zip")), ANYONE)
            assert name in str(refusal.value)


def test_it_passes_the_public_validators(archive):
    folder = unpack(archive)
    metadata = json.loads((folder / "ro-crate-metadata.json").read_text())
    described = {entity["@id"] for entity in metadata["@graph"] if entity["@type"] == "File"}
    assert described == unzip(archive).keys() - {"ro-crate-metadata.json"}

    # The validator would download the context. The rocrate package beside it has a copy.
    validator = Path(program("rocrate-validator")).resolve()
    (copy,) = validator.parents[1].glob("lib/*/site-packages/rocrate/data/ro-crate.jsonld")
    context = json.loads(copy.read_text())
    assert metadata["@context"] == context["@id"]
    metadata["@context"] = context["@context"]
    (folder / "ro-crate-metadata.json").write_text(json.dumps(metadata))
    checks = (
        [program("cffconvert"), "--validate", "-i", folder / "CITATION.cff"],
        [validator, "-y", "validate", "--offline", "-p", "ro-crate-1.1", folder],
    )
    for check in checks:
        done = subprocess.run(check, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_whole_bundle_does_not_slip_in_beside_its_public_copy(archive, key):
    copies = [archive.with_name("whole.zip"), archive.with_name("public.zip")]
    with pytest.raises(InputError, match="withhold different parts"):
        write_archive(read_bundles(copies, ANYONE), Path("both.zip"), key)
    assert list(Path().iterdir()) == []


@needs_engine
def test_with_image(cpu_image):
    cli(
        "run",
        write_problem("problem"),
        "--image",
        "cpu",
        "--trials",
        1,
        "--bundle",
        "b.zip",
        expect=0,
    )
    cli("archive", "b.zip", "-o", "a.zip", "--with-image", expect=0)
    cli("verify", "a.zip", expect=0)
    folder = unpack("a.zip")
    Path("a.zip").unlink()
    lines = (folder / "README.md").read_text().splitlines()
    _, _, _, saved, *flags = next(shlex.split(line) for line in lines if "image load" in line)
    assert cpu_image["digest"] in cli("image", "load", folder / saved, *flags, expect=0).stdout
    (folder / saved).unlink()
