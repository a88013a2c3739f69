"""KernelIndex's digests: of a manifest, and of the cohort in which a run is ranked."""

from solbench_repro.digests import digest_json
from solbench_repro.record.manifests import Manifest


def manifest_digest(manifest: Manifest) -> str:
    """`manifest` must have come through `validate_manifest`, which normalises it."""
    return digest_json({key: manifest[key] for key in ("apiVersion", "kind", "spec")})


def correctness_key(workload: Manifest) -> str:
    return digest_json({"correctness": workload["spec"]["correctness"]})


def comparison_key(run: Manifest, workload: Manifest) -> str:
    spec = run["spec"]
    if "timing" in spec:
        metric = f"latency:{spec['timing']['primaryStatistic']}:ns"
    elif spec.get("measurements"):
        metric = "{metric}:{statistic}:{unit}".format_map(spec["measurements"][0])
    else:
        metric = "none"
    return digest_json(
        {
            "v": 1,
            "operation": workload["spec"]["operationSpecDigest"],
            "workload": spec["workloadDigest"],
            "protocol": spec["protocolDigest"],
            "environment": spec["environmentDigest"],
            "correctness": correctness_key(workload),
            "metric": metric,
        }
    )
