"""`python -m tokenloom.reference` rewrites the generated files of a checkout."""

from pathlib import Path

from tokenloom.reference.pages import generated_files

for path, text in generated_files(Path(__file__).parents[2]).items():
    path.write_text(text, "utf-8")
