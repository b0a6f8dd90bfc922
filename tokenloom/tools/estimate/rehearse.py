"""A job that is smaller than its sample is simply run, into a temporary folder."""

from dataclasses import replace
from typing import Any

from tokenloom.dataset.reader import Dataset
from tokenloom.executors.choose import EngineChoice
from tokenloom.executors.shared import Engines
from tokenloom.pipeline.build import build
from tokenloom.pipeline.output import Output
from tokenloom.pipeline.plan import Plan
from tokenloom.progress import Reporter
from tokenloom.tools.estimate.costs import Work
from tokenloom.tools.estimate.extrapolate import Prediction


def rehearse(plan: Plan) -> tuple[Prediction, dict[str, Any]]:
    """`plan` writes to a temporary folder. Also returns what was found of the benchmarks."""
    plan, quiet = replace(plan, exports=[]), Reporter(quiet=True)
    with Engines(EngineChoice("inline"), quiet) as engines:
        manifest, record = build(plan, engines, Output(plan, overwrite=True), quiet)
    info, clock = Dataset(plan.output, manifest).info(), record["seconds"]

    shards = sum(stream["shards"] for stream in info["streams"].values())
    work = Work(0, clock["encode"], record["parts"]["made"], clock["order"], clock["write"], shards)
    for source in info["sources"].values():
        source["dropped_shares"] = {
            reason: round(count / source["read"], 6) for reason, count in source["dropped"].items()
        }
    sizes = {
        "output": sum(file["size"] for file in manifest["files"].values()),
        "scratch": sum(s for n, s in plan.store.files().items() if not n.endswith(".sample")),
    }
    counts = {"streams": info["streams"], "sources": info["sources"], "bytes": sizes}
    return Prediction(counts, info["arrays"], work, info["digest"]), info["benchmarks"]
