"""Writes a few megabytes of real text that every machine has: Python's own standard library.

Usage: write_sample.py FOLDER
"""

import json
import sys
import sysconfig
from pathlib import Path

FILES = 2


def main(folder: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    packages = ("", "asyncio", "email", "http", "json", "logging", "unittest", "urllib")
    modules = sorted(file for package in packages for file in (library / package).glob("*.py"))
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(FILES):
        with open(folder / f"{number}.jsonl", "w", encoding="utf-8") as out:
            for module in modules[number::FILES]:
                text = module.read_text("utf-8", errors="replace")
                print(json.dumps({"id": str(module.relative_to(library)), "text": text}), file=out)
    print(f"Wrote {len(modules)} records to {folder}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
