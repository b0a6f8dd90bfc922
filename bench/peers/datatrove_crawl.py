"""datatrove from WARC files on all cores, with the blocks and settings of its examples/fineweb.py.

Usage: datatrove_crawl.py tokens WARCS OUT TOKENIZER_JSON     extracts and tokenizes; prints the tokens
       datatrove_crawl.py recipe WARCS OUT LID_MODEL          writes each page as it is after each step
"""

import os
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.formatters import PIIFormatter
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger
from datatrove.pipeline.writers import JsonlWriter

CORES = len(os.sched_getaffinity(0))


def run(out: Path, stages: list[tuple[list, int]]) -> None:
    for number, (steps, tasks) in enumerate(stages):
        logs = str(out / f"log{number}")
        LocalPipelineExecutor(steps, tasks, min(tasks, CORES), logging_dir=logs).run()


def tokens(warcs: str, out: Path, tokenizer_json: str) -> None:
    tokenizer = DocumentTokenizer(str(out / "parts"), tokenizer_json, eos_token="<|endoftext|>")
    merger = DocumentTokenizerMerger(str(out / "parts"), str(out / "merged"), "train", seed=0)
    extractor = Trafilatura(favour_precision=True, deduplicate=False)
    run(out, [([WarcReader(warcs), extractor, tokenizer], CORES), ([merger], 1)])
    print(sum(file.stat().st_size for file in (out / "merged").glob("*.ds")) // 2)


def recipe(warcs: str, out: Path, model: str) -> None:
    from fasttext.FastText import _FastText
    from tldextract import TLDExtract

    def saved(name: str) -> JsonlWriter:
        return JsonlWriter(str(out / name), compression=None)

    urls, language = filters.URLFilter(), filters.LanguageFilter(["en"])
    # Both would otherwise download something.
    urls.tldextractor, type(language.model).model = (
        TLDExtract(suffix_list_urls=()),
        _FastText(model),
    )
    steps = {
        "block_urls": urls,
        # With `deduplicate`, a page's text depends on the pages that its process saw before.
        "extract": Trafilatura(favour_precision=True, deduplicate=False, timeout=20),
        "language": language,
        "gopher_repetition": filters.GopherRepetitionFilter(),
        "gopher_quality": filters.GopherQualityFilter(),
        "c4": filters.C4QualityFilter(filter_no_terminal_punct=False),
        "fineweb": filters.FineWebQualityFilter(),
    }
    filtering = [WarcReader(warcs), saved("read")]
    filtering += [block for name, step in steps.items() for block in (step, saved(name))]
    signatures, buckets, copies = (str(out / n) for n in ("signatures", "buckets", "copies"))
    filtered = JsonlReader(str(out / "fineweb"))
    last = [dedup.MinhashDedupFilter(copies), saved("dedup"), PIIFormatter()]
    stages = [
        (filtering, 1),
        ([filtered, dedup.MinhashDedupSignature(signatures)], 1),
        ([dedup.MinhashDedupBuckets(signatures, buckets)], 14),
        ([dedup.MinhashDedupCluster(buckets, copies)], 1),
        ([filtered, *last, saved("mask_addresses")], 1),
    ]
    run(out, stages)


if __name__ == "__main__":
    {"tokens": tokens, "recipe": recipe}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]), sys.argv[4])
