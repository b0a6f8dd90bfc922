output: out
tokenizer: bytes
sources:
  - name: main
    path: records.jsonl
    steps:
      - {filter: own.py:without, word: private, cache: true}
dedup: exact
on_error: skip
