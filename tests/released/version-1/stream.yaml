output: stream
tokenizer: bytes
sources:
  - {name: main, path: records.jsonl, keep: [id], text: question}
shard_tokens: 150
