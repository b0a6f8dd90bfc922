"""A job that is smaller than its sample is simply run, into a temporary folder."""

import time
from dataclasses import replace
from typing import Any

from tokenloom.dataset.reader import Dataset
from tokenloom.executors.inline import InlineExecutor
from tokenloom.executors.repartition import Repartitioner
from tokenloom.progress import Reporter
from tokenloom.stages.encode.stage import encode
from tokenloom.stages.order.stage import order
from tokenloom.stages.output import Output
from tokenloom.stages.plan import Plan
from tokenloom.stages.seal.manifest import make_manifest
from tokenloom.stages.write.stage import write
from tokenloom.tools.estimate.costs import Work
from tokenloom.tools.estimate.extrapolate import Prediction


def rehearse(plan: Plan, fast: bool) -> tuple[Prediction, dict[str, Any]]:
    """`plan` writes to a temporary folder. Also returns what was found of the benchmarks."""
    plan, engine, quiet = replace(plan, exports=[]), InlineExecutor(), Reporter(quiet=True)
    tuning, output = plan.job.tuning, Output(plan, overwrite=True)
    repartition = Repartitioner(engine, plan.scratch, tuning.fan_out, tuning.group_bytes, quiet)
    started = time.process_time()
    parts = encode(plan, fast, engine, quiet)
    encoded = time.process_time()
    layout = order(plan, parts, repartition)
    ordered = time.process_time()
    manifest = make_manifest(
        plan, parts, layout, write(plan, parts, layout, repartition, output), output
    )
    info = Dataset(plan.output, manifest).info()

    shards = sum(stream["shards"] for stream in info["streams"].values())
    seconds = time.process_time() - ordered
    work = Work(0, encoded - started, parts.made, ordered - encoded, seconds, shards)
    for source in info["sources"].values():
        source["dropped_shares"] = {
            reason: round(count / source["read"], 6) for reason, count in source["dropped"].items()
        }
    sizes = {
        "output": sum(file["size"] for file in manifest["files"].values()),
        "scratch": sum(s for n, s in plan.parts.files().items() if not n.endswith(".sample")),
    }
    counts = {"streams": info["streams"], "sources": info["sources"], "bytes": sizes}
    return Prediction(counts, info["arrays"], work, info["digest"]), info["benchmarks"]
