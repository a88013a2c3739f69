"""Writing bundles, and taking them apart as a forger would."""

import json
import zipfile
from dataclasses import replace

from solbench_repro.bundle.contents import bundle_contents
from solbench_repro.bundle.writing import sign_files
from solbench_repro.documents import json_bytes
from solbench_repro.record import manifest_digest, validate_manifest
from solbench_repro.record.evidence import WorkloadEvidence


def write_bundle(evaluation, key, path):
    sign_files(*bundle_contents(evaluation), key).write(path)
    return path


def slowed(evaluation, factor):
    """The same evaluation, had every trial's median been near `factor` × 100 µs."""

    def trials(originals):
        medians = (round(factor * (100_000 + 100 * index)) for index in range(len(originals)))
        return [
            trial.model_copy(update={"samples_ns": [ns] * len(trial.samples_ns)})
            for trial, ns in zip(originals, medians, strict=True)
        ]

    evidence = [
        WorkloadEvidence(**dict(item.model_dump(), trials=trials(item.trials), warnings=[]))
        for item in evaluation.evidence
    ]
    return replace(evaluation, evidence=evidence)


def unzip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rezip(files, path, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def forge(evaluation, key, path, name, change):
    """Edit one JSON member, and sign the result properly, with every digest up to date."""
    files, predicate = bundle_contents(evaluation)
    files = dict(files)
    if name.endswith(".jsonl"):
        lines = [json.loads(line) for line in files[name].splitlines()]
        change(lines[0])
        files[name] = "".join(json.dumps(line) + "\n" for line in lines).encode()
    else:
        change(document := json.loads(files[name]))
        files[name] = json_bytes(document)
    if name in predicate.manifests:
        digests = predicate.manifests | {name: manifest_digest(validate_manifest(document))}
        predicate = predicate.model_copy(update={"manifests": digests})
    sign_files(files, predicate, key).write(path)
    return path
