"""`verify` and `show`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbench_repro.cli import terminal
from solbench_repro.errors import InputError, SolbenchError

if TYPE_CHECKING:
    from solbench_repro.bundle import Bundle, Trust

Signers = Annotated[
    list[str] | None,
    typer.Option(
        "--signer",
        "--key",
        metavar="FILE|SHA256:...",
        help="Accept only this signer: a file of public keys, or a fingerprint. May be repeated. "
        "Default: your own key.",
    ),
]
AnySigner = Annotated[
    bool, typer.Option("--any-signer", help="Check integrity alone, whoever signed.")
]


def verify(
    bundles: Annotated[
        list[Path], typer.Argument(metavar="BUNDLE...", help="Zip files or unpacked folders.")
    ],
    signers: Signers = None,
    any_signer: AnySigner = False,
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Check bundles: the signature, every file, and every figure against the raw samples.

    It needs no GPU, Docker, torch or network, and runs nothing from the bundle.

    \b
    Example:
      solbench-repro verify result.zip --signer author.pub
    """
    from solbench_repro.bundle import verify_bundle

    trust = _trust(signers, any_signer)
    reports, exit_codes = [], []
    for path in bundles:
        try:
            bundle = verify_bundle(path, trust)
        except SolbenchError as error:
            terminal.report(error)
            exit_codes.append(error.exit_code)
            reports.append({"bundle": str(path), "verified": False, "error": str(error)})
            continue
        reports.append({"verified": True, **_summary(bundle)})
        if not as_json:
            evidence = bundle.record.evidence
            terminal.result(f"Verified {path}", "green")
            _print_identity(bundle, " (not checked: --any-signer)" if any_signer else "")
            passed = sum(item.passed for item in evidence)
            terminal.result(f"Result    {passed} of {len(evidence)} workloads passed")
    if as_json:
        terminal.result_json(reports)
    # Damage outranks an unknown signer.
    raise typer.Exit(min(exit_codes, default=0))


def show(
    bundle: Annotated[Path, typer.Argument(help="A zip file or an unpacked folder.")],
    as_json: terminal.Json = False,
    verbose: terminal.Verbose = False,
) -> None:
    """Print a bundle's results and set-up. A damaged one is refused; any signer is shown."""
    from solbench_repro.bundle import Trust, verify_bundle
    from solbench_repro.cli.tables import print_results

    opened = verify_bundle(bundle, Trust.any_signer())
    record, setup = opened.record, opened.predicate.setup
    if as_json:
        terminal.result_json(
            {
                **_summary(opened),
                "setup": setup.model_dump(mode="json"),
                "results": _results(opened),
            }
        )
        return
    is_own = Trust.own_key().accepts(opened.signer)
    _print_identity(opened, " (your key)" if is_own else " (not checked: use verify --signer)")
    software = {"torch": setup.software.torch, **setup.software.libraries}
    if setup.gpu:
        software["driver"] = setup.gpu.driver
    terminal.result("Software  " + ", ".join(f"{name} {v}" for name, v in software.items()))
    if image := setup.runtime.image:
        terminal.result(f"Image     {' '.join(filter(None, (image.name, image.digest)))}")
    print_results(terminal.stdout, record.workloads, record.evidence, record.logs)


def _trust(signers: list[str] | None, any_signer: bool) -> "Trust":
    from solbench_repro.bundle import Trust

    if signers and any_signer:
        raise InputError("--any-signer and --signer contradict each other. Drop one of them.")
    if any_signer:
        return Trust.any_signer()
    return Trust.signers(signers) if signers else Trust.own_key()


def _print_identity(bundle: "Bundle", signer_remark: str) -> None:
    from solbench_repro.cli.tables import describe_conditions

    predicate = bundle.predicate
    terminal.result(f"Digest    {bundle.digest}")
    terminal.result(f"Signer    {bundle.signer}{signer_remark}")
    terminal.result(
        f"Kernel    {predicate.solution} on {predicate.problem}, {predicate.created_at}"
    )
    terminal.result(f"Set-up    {describe_conditions(predicate.setup)}")


def _summary(bundle: "Bundle") -> dict[str, Any]:
    return {
        "bundle": str(bundle.path),
        "digest": bundle.digest,
        "signer": bundle.signer,
        "problem": bundle.predicate.problem,
        "solution": bundle.predicate.solution,
        "created_at": bundle.predicate.created_at,
        "passed": bundle.passed,
        "manifests": bundle.predicate.manifests,
    }


def _results(bundle: "Bundle") -> list[dict[str, Any]]:
    record = bundle.record
    return [
        {
            "uuid": workload.uuid,
            "axes": workload.axes,
            "status": evidence.status,
            "cause": evidence.cause,
            "latency_ns": evidence.latency and evidence.latency.ns,
            "confidence95_ns": evidence.latency and evidence.latency.interval,
            "reference_latency_ns": evidence.reference_latency and evidence.reference_latency.ns,
            "speedup": evidence.speedup,
            "accuracy": evidence.accuracy and evidence.accuracy.model_dump(),
            **log.model_dump(),
        }
        for workload, evidence, log in zip(
            record.workloads, record.evidence, record.logs, strict=True
        )
    ]
