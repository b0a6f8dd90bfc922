from support import EOS, ROOT, counts, reference_ids, write_jsonl

import tokenloom

PAGE = """The loom stood by the window of the old mill, where light came early.
A weaver would rise at dawn to thread it with wool from the hills.
Her children carried finished cloth down to market every second week.
Buyers came from distant towns and paid well for such careful work.
Nobody remembers now when that building finally closed its heavy doors."""


def test_the_web_job_cleans_filters_and_deduplicates():
    pages = [f"Home\n{PAGE}", f"{PAGE}\nShare this", f"{PAGE}\n{PAGE}", f"{PAGE}\nIt ends {{ here."]
    write_jsonl("pages/0.jsonl", pages)
    data = tokenloom.run(ROOT / "jobs/web.yaml", engine="inline")
    read, kept, dropped = counts(data, "web")
    assert (read, kept) == (4, 1)
    assert dropped["gopher_repetition.repeated_lines"] == dropped["c4.curly_bracket"] == 1
    assert data["train"].tokens[:].tolist() == [*reference_ids(PAGE), EOS]
