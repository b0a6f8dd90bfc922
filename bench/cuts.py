"""`dedup_lines` and `dedup_spans` in one process, on a corpus and on a tenth of it."""

from pathlib import Path

from measure import command_line, launch, machine, one_worker, print_table, resized, size_of

import tokenloom


def main(corpus: Path, scratch: Path) -> None:
    tenth, out, rows = resized(corpus, size_of(corpus) / 10, scratch / "tenth"), scratch / "out", []
    tiny = resized(corpus, size_of(corpus) / 1000, scratch / "tiny")
    for step in ("dedup_lines", "dedup_spans"):
        times = []
        for folder in (tiny, tenth, corpus):  # The first compiles whatever has not been.
            job = {"sources": [{"name": "main", "path": str(folder)}], "steps": [step]}
            seconds, memory = one_worker(job, out)
            cuts = tokenloom.open(out).manifest["sources"]["main"].get("cuts", {})
            size, cut = size_of(folder), cuts.get(step, {}).get("bytes", 0)
            times.append(seconds)
            figures = [f"{size / 1e6:,.0f}", f"{seconds:.1f}", f"{size / 1e6 / seconds:.0f}"]
            growth = f"{seconds / times[1]:.1f}×" if folder == corpus else ""
            if folder != tiny:
                rows.append([step, *figures, growth, f"{memory / 1e9:.2f}", f"{cut / 1e6:,.0f}"])
    print(f"{machine()}; the whole job, from JSON Lines to documents, on one core; one run each")
    print_table(["", "MB", "seconds", "MB/s", "time", "peak GB", "MB cut"], rows)


if __name__ == "__main__":
    launch(main, command_line(__doc__))
