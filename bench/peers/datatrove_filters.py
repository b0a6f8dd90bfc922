"""Prints the CPU seconds of datatrove's web filters on a JSON list of texts, and how many they keep."""

import json
import sys
import time
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline import filters

steps = [
    filters.GopherRepetitionFilter(),
    filters.GopherQualityFilter(),
    filters.C4QualityFilter(),
    filters.FineWebQualityFilter(),
]
texts = json.loads(Path(sys.argv[1]).read_text())
steps[0].filter(Document("Loads the word splitter, which is not timed. " * 3, "0"))
started = time.process_time()
# A page at a time, as in its pipelines, where one filter reuses the words that the last one split.
pages = (Document(text, "0") for text in texts)
kept = [all(step.filter(page) is True for step in steps) for page in pages]
print(json.dumps([time.process_time() - started, sum(kept)]))
