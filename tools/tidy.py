"""Runs clang-tidy on every file of the build: tidy.py BUILD

Most of its time goes on the standard headers, so files that are compiled alike are checked as one.
Where that finds anything, it may be a clash of two files' private names, so each is checked alone.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BATCH_FILES = 12
# These clash with their neighbours in ways that their names do not show.
ALONE = {
    "shorthands",
    "split_transposed_convolutions",
    "state",
    "split_reductions",
    "expand_graph_operators",
    "fft_lines",
    "fft_lines_avx2",
    "index_algebra",
}
DEFINITION = re.compile(
    r"^(?:(?:struct|class|enum class|enum|using|#define) (\w+)(?: final)?\s*[{:=(]"
    r"|[a-zA-Z\[][^(=\n]*?[ *&](\w+)(?:\(|\[\w*\] =| =))",
    re.MULTILINE,
)


@dataclass
class Batch:
    flags: tuple[str, ...]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def make_batches(build: Path) -> list[Batch]:
    batches: dict[object, list[Batch]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if build in file.parents:
            continue
        words = shlex.split(entry["command"])
        flags = tuple(words[1 : words.index("-o")])
        text = file.read_text()
        names = {first or second for first, second in DEFINITION.findall(text)} - {"TEST", "TEST_P"}
        alone = file.suffix == ".c" or file.stem in ALONE or "foreach_target" in text
        alike = batches[file if alone else (file.parent, flags)]
        fits = (b for b in alike if len(b.files) < BATCH_FILES and not b.names & names)
        if not (batch := next(fits, None)):
            alike.append(batch := Batch(flags))
        batch.files.append(file)
        batch.names |= names
    return sorted((b for alike in batches.values() for b in alike), key=lambda b: -len(b.files))


def findings(batch: Batch, build: Path) -> str:
    def tidy(file: Path, *more: str) -> str:
        command = ["clang-tidy-19", "-quiet", *more, str(file), "--", *batch.flags]
        done = subprocess.run(command, cwd=build, capture_output=True, text=True)
        return "" if done.returncode == 0 else done.stdout + done.stderr

    if len(batch.files) > 1:
        folder = batch.files[0].parent
        whole = build / "tidy" / folder.relative_to(ROOT) / batch.files[0].name
        whole.parent.mkdir(parents=True, exist_ok=True)
        whole.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in batch.files))
        if (settings := folder / ".clang-tidy").exists():
            whole.with_name(settings.name).write_text(settings.read_text())
        if not tidy(whole):
            return ""
        print(f"Checking the files of {whole} one by one", flush=True)
    return "".join(map(tidy, batch.files))


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        found = "".join(pool.map(lambda b: findings(b, build), make_batches(build)))
    sys.exit(found or 0)


if __name__ == "__main__":
    main()
