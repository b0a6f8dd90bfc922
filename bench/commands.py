"""Starting up against importing NumPy and Arrow, and `verify` against sha256sum."""

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from measure import TOKENLOOM, command_line, launch, machine, main_job, measure, print_table


def main(corpus: Path, repeats: int, scratch: Path) -> None:
    out = scratch / "out"
    measure(main_job(corpus, out), out)
    libraries = "import numpy, pyarrow", [sys.executable, "-c", "import numpy, pyarrow"]
    sums = "sha256sum -c SHA256SUMS", ["sha256sum", "-c", "SHA256SUMS"]
    pairs = [
        (("tokenloom --help", [*TOKENLOOM, "--help"]), libraries),
        (("import tokenloom", [sys.executable, "-c", "import tokenloom"]), libraries),
        (("tokenloom verify", [*TOKENLOOM, "verify", "."]), sums),
    ]
    rows = []
    for pair in pairs:
        seconds: dict[str, list[float]] = defaultdict(list)
        for name, command in pair * repeats:
            started = time.monotonic()
            subprocess.run(command, cwd=out, check=True, capture_output=True)
            seconds[name].append(time.monotonic() - started)
        (ours, own), (peer, other) = ((n, statistics.median(s)) for n, s in seconds.items())
        rows.append([f"`{ours}`", f"{own:.2f}", f"`{peer}`", f"{other:.2f}", f"{own / other:.2f}×"])
    print(f"{machine()}; median of {repeats}")
    print_table(["command", "seconds", "peer", "seconds", "ratio"], rows)


if __name__ == "__main__":
    launch(main, command_line(__doc__, repeats=5))
