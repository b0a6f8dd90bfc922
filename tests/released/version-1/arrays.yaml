output: arrays
tokenizer: bytes
sources:
  - {name: main, path: records.jsonl, keep: [id], text: question, steps: [{map: "views.py:apart"}]}
pack: {kind: pad, seq_len: 24, side: left, arrays: {answer_ids: {length: 8}}}
