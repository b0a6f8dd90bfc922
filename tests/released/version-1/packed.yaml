output: packed
tokenizer: bytes
sources:
  - {name: main, path: records.jsonl, keep: [id], text: question}
pack: {kind: concat, seq_len: 32}
splits: {valid: 0.25}
