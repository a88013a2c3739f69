"""Writing bundles, and taking them apart as a forger would."""

import json
import secrets
import zipfile
from dataclasses import replace

from solbench_repro.bundle import Trust, verify_bundle
from solbench_repro.bundle.contents import bundle_contents
from solbench_repro.bundle.writing import sign_files
from solbench_repro.digests import digest_bytes
from solbench_repro.documents import json_bytes, json_lines
from solbench_repro.kernelindex.manifests import manifest_digest, validate_manifest
from solbench_repro.record.checks import derive_checks
from solbench_repro.record.evidence import WorkloadEvidence
from solbench_repro.record.flags import FlagRules
from solbench_repro.record.setup import Clocks, Method, Setup
from solbench_repro.record.witness import Replay, Witness
from support.problems import ROOT

STEADY = {
    "sm_mhz": 1500,
    "memory_mhz": 3996,
    "power_watts": 300.0,
    "temperature_c": 40,
    "throttles": [],
    "throttled_ns": {"power_cap": 0},
    "processes": 3,
    "waiting": 1,
}


def write_bundle(evaluation, key, path):
    sign_files(*bundle_contents(evaluation), key).write(path)
    return path


def slowed(evaluation, factor):
    """The same evaluation, had every trial's median been near `factor` × 100 µs."""

    def timed(trial, index):
        samples = [round(factor * (100_000 + 100 * index))] * len(trial.samples_ns)
        return trial.model_copy(update={"samples_ns": samples, "busy_ns": []})

    return settled(
        evaluation,
        [
            dict(item, trials=[timed(trial, index) for index, trial in enumerate(item.trials)])
            for item in evaluation.evidence
        ],
    )


def settled(evaluation, fields=None):
    """With the clocks, telemetry and flags that a run with these samples would have had."""
    now, readings, evidence, logs = 0.0, [], [], []

    def clocked(trial):
        nonlocal now
        walls = [2 * ns + secrets.randbelow(1000) for ns in trial.samples_ns]
        window = now + 1, (now := now + 2 + sum(walls) // 10**9)
        readings.extend(STEADY | {"time_s": time} for time in window)
        judged = {"loop_wall_ns": sum(walls)} if trial.is_back_to_back else {"judge_wall_ns": walls}
        return trial.model_copy(update={"window_s": window, **judged})

    setup, problem = evaluation.setup, evaluation.problem
    rules = FlagRules(setup, evaluation.yardsticks, problem.definition, evaluation.solution)
    for index, given in enumerate(fields or map(dict, evaluation.evidence)):
        lists = "trials", "reference_trials", "reference_replays"
        given |= {name: list(map(clocked, given.get(name, []))) for name in lists}
        if (witness := given["witness"]) and witness.replays:
            replays = [it.model_copy(update={"trial": clocked(it.trial)}) for it in witness.replays]
            given["witness"] = Witness(replays=replays)
        item = WorkloadEvidence(**{name: given[name] for name in WorkloadEvidence.model_fields})
        flags = {flag: words for flag, words in rules.decide(index, item, None).items() if words}
        evidence.append(
            item.model_copy(
                update={"warnings": sorted(flags), "checks": derive_checks(item, setup)}
            )
        )
        logs.append(evaluation.logs[index].model_copy(update={"warnings": flags}))
    telemetry = {"evidence/telemetry.jsonl": json_lines(readings)} if setup.gpu else {}
    attachments = {**evaluation.attachments, **telemetry}
    return replace(evaluation, evidence=evidence, logs=logs, attachments=attachments)


def on_gpu(
    evaluation,
    *,
    launches=None,
    busy_share=1.0,
    calibration=None,
    device_share=1.0,
    reference_device_share=1.0,
):
    """Its samples, as if from a GPU at held clocks. With `launches`, as a default run makes them.

    Each trial is then back to back and has a replay, which takes `device_share` of its time. The
    reference's replays take `reference_device_share` of theirs; with None, it has none.
    """
    locked = verify_bundle(ROOT / "tests/formats/v1/locked.zip", Trust.any_signer()).predicate.setup
    method = Method(**dict(evaluation.setup.method, protocol="sol-v1.1", witness=bool(launches)))
    gpu = locked.gpu.model_copy(update={"max_memory_mhz": 3996, "memory_bus_bits": 8192})
    clocks = Clocks(mode="lock", sm_mhz=STEADY["sm_mhz"], held=True)
    setup = Setup(**dict(evaluation.setup, method=method, gpu=gpu, clocks=clocks))

    def timed(trial):
        busy = {"busy_ns": [round(busy_share * ns) for ns in trial.samples_ns]}
        loop = {"loop_wall_ns": 1, "judge_wall_ns": [], "checked": [len(trial.samples_ns) - 1]}
        return trial.model_copy(update=busy | loop if launches else busy)

    def replayed(trials, share):
        def replay(trial):
            spans = [max(round(share * ns), 1) for ns in trial.samples_ns[:10]]
            clocks = dict.fromkeys(("samples_ns", "busy_ns", "event_ns", "call_wall_ns"), spans)
            guarded = {"loop_wall_ns": None, "checked": list(range(len(spans)))}
            return trial.model_copy(update=clocks | guarded)

        return list(map(replay, trials)) if launches and share else []

    def witness(trials):
        digest = digest_bytes(b"recording")
        seen = {"recording": digest, "code": [digest], "operations": launches, "queued_ahead": True}
        return Witness(replays=[Replay(**seen, trial=it) for it in replayed(trials, device_share)])

    return settled(
        replace(evaluation, setup=setup, calibration=calibration),
        [
            dict(
                item,
                tick_ns=32,
                trials=list(map(timed, item.trials)),
                witness=witness(item.trials) if launches and item.trials else None,
                reference_replays=replayed(item.reference_trials, reference_device_share),
            )
            for item in evaluation.evidence
        ],
    )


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
