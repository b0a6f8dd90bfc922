output: pairs
tokenizer: bytes
sources:
  - {name: pairs, path: pairs.jsonl, prompt: prompt, chosen: chosen, rejected: rejected}
