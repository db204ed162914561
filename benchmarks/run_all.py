"""Runs every CPU benchmark in turn, and can put the tables that they print into the docs."""

import argparse
import os
import re
import subprocess
import sys
import time
from collections import defaultdict, deque
from pathlib import Path

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"^(\|.*\n)(?:\|.*\n)+", re.MULTILINE)

# The page that each one's tables are on, and its command.
BENCHMARKS = {
    "floors": (["collective-speed"], "build/bin/floors"),
    "collectives": (["collective-speed"], "{python} benchmarks/collectives.py --plot {plot}"),
    "hosts": (["cluster-speed"], "{python} benchmarks/hosts.py"),
    "interfaces": (["interface-speed"], "{python} benchmarks/interfaces.py"),
    "files": (["interface-speed"], "{python} benchmarks/files.py"),
    "programs": (["program-speed"], "{python} benchmarks/programs.py"),
    "compile_scaling": (["program-speed"], "{python} benchmarks/compile_scaling.py"),
    "operations": (["operation-speed"], "{python} benchmarks/operations.py"),
    "library_calls": (["operation-speed"], "{python} benchmarks/library_calls.py"),
    "graph_calls": (["graphs"], "build/bin/graph_calls"),
    "experts": (
        ["graphs"],
        "build/bin/shoal launch -n 2 --no-tag -- {python} benchmarks/experts.py",
    ),
    "torch_backend": (["pytorch"], "{python} benchmarks/torch_backend.py"),
    "python_calls": (["python", "jax"], "{python} benchmarks/python_calls.py"),
}


def run(command: list[str]) -> str:
    """Shows the output as it comes."""
    lines = []
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or []:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return "".join(lines)


def replace_tables(output: str, pages: list[Path]) -> None:
    """A table takes the place of the one with the same heading."""
    fresh: dict[str, deque[str]] = defaultdict(deque)
    for table in TABLE.finditer(output):
        fresh[table[1]].append(table[0])
    for page in pages:
        page.write_text(
            TABLE.sub(
                lambda old: fresh[old[1]].popleft() if fresh[old[1]] else old[0], page.read_text()
            )
        )
    for heading, left in fresh.items():
        if left:
            print(f"the docs have no place for: {heading}", end="", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--write-docs", action="store_true", help="its prose is left to you")
    flags = parser.parse_args()
    plot = f"{'docs' if flags.write_docs else 'build'}/collective-speed.svg"
    start = time.monotonic()
    for number, name in enumerate(flags.only, 1):
        minutes = (time.monotonic() - start) / 60
        print(f"\n== {name}, {number} of {len(flags.only)}, after {minutes:.0f} min\n", flush=True)
        if name == "hosts" and os.geteuid() != 0:
            print("left out: making network namespaces needs root")
            continue
        pages, command = BENCHMARKS[name]
        output = run([word.format(python=sys.executable, plot=plot) for word in command.split()])
        if flags.write_docs:
            replace_tables(output, [ROOT / f"docs/{page}.md" for page in pages])


if __name__ == "__main__":
    main()
