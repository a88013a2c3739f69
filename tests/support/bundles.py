"""Writing bundles, and taking them apart as a forger would."""

import json
import zipfile

from solbench_repro.bundle.contents import bundle_contents
from solbench_repro.bundle.writing import sign_files
from solbench_repro.documents import json_bytes
from solbench_repro.record import manifest_digest, validate_manifest


def write_bundle(evaluation, key, path):
    sign_files(*bundle_contents(evaluation), key).write(path)
    return path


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
