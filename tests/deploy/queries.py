"""Checks what a ScaledObject's queries give, with promtool."""

import subprocess

import yaml

from tests.support.places import program


def queries_of(spec):
    return {trigger["name"]: trigger["metadata"]["query"] for trigger in spec["triggers"]}


def expectation(name, series, values):
    """After five minutes of these series, scraped 5 s apart, each query has its value. None means no result."""
    checks = [
        {
            "expr": f"round(1000 * ({query}))",
            "eval_time": "5m",
            "exp_samples": [] if value is None else [{"labels": "{}", "value": round(1000 * value)}],
        }
        for query, value in values.items()
    ]
    inputs = [{"series": each, "values": samples} for each, samples in series]
    return {"name": name, "interval": "5s", "input_series": inputs, "promql_expr_test": checks}


def check(promtool, expectations, folder, rule_files=()):
    path = folder / "tests.yaml"
    suite = {"rule_files": list(map(str, rule_files)), "evaluation_interval": "15s", "tests": expectations}
    path.write_text(yaml.safe_dump(suite))
    result = subprocess.run([program(promtool), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
