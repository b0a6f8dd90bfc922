"""The command `verify`."""

from tokenloom.cli.options import Out
from tokenloom.errors import TokenloomError
from tokenloom.terminal import inert, plural, size


def verify(out: Out) -> None:
    """Check every file of a dataset or an export against its checksum, and the digest."""
    from tokenloom.dataset.export_record import read_record
    from tokenloom.dataset.manifest import read_manifest
    from tokenloom.dataset.verify import export_problems, problems
    from tokenloom.storage.location import Location

    folder = Location.of(out)
    if record := read_record(folder):
        files, found = record["files"], export_problems(folder, record)
        origin, remedy = f"{record['exporter']} export of digest {record['dataset']}", "export it"
    else:
        manifest = read_manifest(folder)
        files, found = manifest["files"], problems(folder, manifest)
        origin, remedy = f"digest {manifest['digest']}", "run its job"
    if found:
        print(inert("\n".join(found)))
        raise TokenloomError(
            f"{folder} failed verification: {plural(len(found), 'problem')}. "
            f"Copy it again, or {remedy} with --overwrite."
        )
    total = size(sum(file["size"] for file in files.values()))
    print(inert(f"{folder} is intact: {plural(len(files), 'file')}, {total}.\n{origin}"))
