"""datatrove's four MinHash stages on all cores, with 14 bands of 8 over word 5-grams.

Usage: datatrove_minhash.py CORPUS OUT. The survivors are written to OUT/kept, uncompressed.
"""

import os
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.text import TextNormConfig


def main(corpus: str, out: Path) -> None:
    cores = len(os.sched_getaffinity(0))
    # Left alone it takes all numbers for equal, which tokenloom does not.
    config = minhash.MinhashConfig(5, 14, 8, norm_config=TextNormConfig(norm_numbers=False))
    signatures, pairs, losers, kept = (str(out / n) for n in ("sigs", "pairs", "losers", "kept"))
    write = JsonlWriter(kept, compression=None)
    stages = [
        ([JsonlReader(corpus), minhash.MinhashDedupSignature(signatures, config)], cores),
        ([minhash.MinhashDedupBuckets(signatures, pairs, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(pairs, losers, config)], 1),
        ([JsonlReader(corpus), minhash.MinhashDedupFilter(losers), write], cores),
    ]
    for number, (steps, tasks) in enumerate(stages):
        logs = str(out / f"log-{number}")
        LocalPipelineExecutor(steps, tasks, min(tasks, cores), logging_dir=logs).run()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
