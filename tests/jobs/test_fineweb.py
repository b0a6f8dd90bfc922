from support import ROOT, stored, write_jsonl

import tokenloom


def test_train_loses_its_recrawls_of_valid_pages_and_keeps_its_own_duplicates():
    pages = [" ".join(f"w{page}x{n}" for n in range(100)) for page in range(30)]
    crawled = [f"{page} crawl{crawl}" for page in pages for crawl in range(2)]
    write_jsonl("in/0.jsonl", crawled)
    settings = ["vars.data=in", "tokenizer=bytes", "splits.valid=0.2", "export=[]"]
    data = tokenloom.run(ROOT / "jobs/fineweb.yaml", overrides=settings, engine="inline")
    held_out = {text.split()[0] for text in stored(data, "valid")}
    assert 0 < len(held_out) < 30
    assert set(stored(data)) == {text for text in crawled if text.split()[0] not in held_out}
