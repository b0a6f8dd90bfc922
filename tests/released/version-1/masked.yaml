output: masked
tokenizer: bytes
sources:
  - {name: main, path: records.jsonl, keep: [id], prompt: question, completion: answer}
pack: {kind: best_fit, seq_len: 56}
