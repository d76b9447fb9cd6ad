"""The raw results, as one JSON file. Each run replaces its own rows, and keeps the others."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

DIGITS = 5


@dataclass
class Results:
    machines: list[str] = field(default_factory=list)
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_bytes())) if path.exists() else cls()

    def outcomes(self, key: str) -> dict[str, Any]:
        return self.rows.get(key, {}).get("outcomes", {})

    def record(self, key: str, outcomes: dict[str, Any], machine: str, gemm_rate: float) -> None:
        if machine not in self.machines:
            self.machines.append(machine)
        row = {"machine": self.machines.index(machine), "gemm": gemm_rate, "outcomes": outcomes}
        self.rows[key] = json.loads(json.dumps(row), parse_float=_rounded)

    def write(self, path: Path) -> None:
        """One line a row, so that a diff shows what was run again."""
        rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(row)}" for key, row in self.rows.items())
        draft = path.with_suffix(".tmp")
        draft.write_text(f'{{"machines": {json.dumps(self.machines)}, "rows": {{\n{rows}\n}}}}\n')
        draft.replace(path)


def _rounded(number: str) -> float:
    return float(f"{float(number):.{DIGITS}g}")
