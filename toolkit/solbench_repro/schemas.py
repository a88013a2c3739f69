"""JSON Schemas of the files that we read and write. `make schemas` saves them in schemas/."""

import ast
import inspect
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from solbench_repro.documents import json_bytes
from solbench_repro.kernelindex.manifests import SPEC_OF_KIND, manifest_type
from solbench_repro.problem import Config, Definition, Solution, Trace, Workload
from solbench_repro.problem.baselines import Baselines
from solbench_repro.record.claims import RerunClaim
from solbench_repro.record.evidence import WorkloadEvidence, WorkloadLog
from solbench_repro.record.replication import Replication
from solbench_repro.record.statement import IndexStatement, Statement
from solbench_repro.record.telemetry import Reading
from solbench_repro.record.yardsticks import Calibration

_MODELS = {
    "definition": Definition,
    "workload": Workload,
    "solution": Solution,
    "config": Config,
    "trace": Trace,
    "statement": Statement,
    "index": IndexStatement,
    "verdict": Replication,
    "claim": RerunClaim,
    "samples": WorkloadEvidence,
    "log": WorkloadLog,
    "telemetry": Reading,
    "calibration": Calibration,
    "baselines": Baselines,
}


class _WithFieldDocstrings(GenerateJsonSchema):
    """pydantic's `use_attribute_docstrings` would parse each model's source at every import."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        described, model = super().model_schema(schema), schema["cls"]
        for base in (it for it in model.__mro__ if it.__module__.startswith("solbench_repro")):
            source: Any = ast.parse(inspect.getsource(base)).body[0]
            for pair in pairwise(source.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        field = described["properties"][model.model_fields[name].alias or name]
                        field.setdefault("description", inspect.cleandoc(text))
        return described


def schema_files() -> dict[str, bytes]:
    types: dict[str, Any] = _MODELS | {
        f"manifest-{kind}": manifest_type(kind) for kind in SPEC_OF_KIND
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": json_bytes(
            dialect | TypeAdapter(model).json_schema(schema_generator=_WithFieldDocstrings)
        )
        for name, model in types.items()
    }


if __name__ == "__main__":
    for file_name, content in schema_files().items():
        Path(sys.argv[1], file_name).write_bytes(content)
