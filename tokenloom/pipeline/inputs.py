"""Lists a source's input, and says what was passed over."""

from tokenloom.config.job import Job
from tokenloom.config.source import SourceConfig
from tokenloom.errors import at_key
from tokenloom.pipeline.data import plan_data
from tokenloom.progress import Reporter
from tokenloom.readers.detect import CRAWLS, kind_by_name
from tokenloom.readers.fields import Fields
from tokenloom.readers.plan import Inputs, plan_inputs
from tokenloom.storage.location import Location
from tokenloom.terminal import some


def source_inputs(
    source: SourceConfig,
    fields: Fields,
    job: Job,
    limit: int | None,
    output: Location,
    for_data: Location | None,
    report: Reporter,
) -> Inputs:
    with at_key(f"sources.{source.name}.text"):
        request = fields.request(job.tuning.block_bytes, source.format)
    if source.data is not None:
        with at_key(f"sources.{source.name}.data"):
            return plan_data(source.data, request, job.tuning, limit, for_data)
    with at_key(f"sources.{source.name}.{'path' if source.use is None else 'use'}"):
        inputs = plan_inputs(source, request, job.tuning, limit, output)
    names = (name for name in inputs.names[:1] if ".wet" not in name)
    if not (source.steps or job.steps) and any(kind_by_name(name) in CRAWLS for name in names):
        report.warn(
            f"{source.name}: its text is HTML. For the pages' own text: --set 'steps=[extract]'"
        )
    for choice in inputs.listing.choices:
        report.say(f"{source.name}: {choice}")
    if skipped := inputs.listing.skipped:
        report.say(f"{source.name}: skipping {some(skipped, 5)}")
    for name in inputs.listing.recalled:
        report.warn(f"the Hub gives no answer, so {name} is taken to be as the last run found it.")
    return inputs
