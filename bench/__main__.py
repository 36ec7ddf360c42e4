"""`python -m bench [PART ...]` prints each part's measurements as a Markdown table, beside their targets."""

import sys
from importlib import import_module

PARTS = (
    "queries",
    "calculators",
    "monotone",
    "curves",
    "trees",
    "coverage",
    "trust",
    "awkward",
    "speed",
    "wide",
    "http",
    "audit",
    "gates",
    "compare",
    "migration",
    "documents",
    "commands",
    "pmml",
    "local_targets",
    "links",
    "efficiency",
    "explanations",
    "large_inputs",
    "scaling",
)


def main(parts):
    if unknown_parts := set(parts) - {*PARTS, "plots"}:
        sys.exit(f"No such part: {', '.join(unknown_parts)}. Use {', '.join(PARTS)} or plots.")
    missed_count = 0
    for part in parts or PARTS:
        module = import_module(f"bench.{part}")
        print(f"\n### {part}\n\n| Case | Target | Measured | Met |\n| --- | --- | --- | --- |", flush=True)
        for row in module.run_benchmark():
            status = "" if row["met"] is None else "yes" if row["met"] else "NO"
            if status == "NO":
                missed_count += 1
            print(f"| {row['case']} | {row['target']} | {row['measured']} | {status} |", flush=True)
    sys.exit(f"\n{missed_count} targets were missed." if missed_count else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
