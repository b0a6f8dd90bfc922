# yaml-language-server: $schema=job.schema.json
# Code by quota, for training a tokenizer. See tokenloom's jobs/README.md.
vars:
  data: hf://datasets/bigcode/the-stack-dedup/data   # gated, so set HF_TOKEN; or a folder of LANGUAGE/*.parquet
  chinese: hf://datasets/rojas-diego/chinese-markdown   # its text is in the column code
output: out/stack
tokenizer: bytes
sources:
  - &code
    name: python
    path: ${vars.data}/${.name}/*.parquet
    text: content
    steps:
      - {use: udfs/stack.py:CodeRules, language: "${...name}"}
      - use: udfs/stack.py:NoNul
    take: first
    quota: {test: 8 MiB, train: 128 MiB}
  # A language is one line, named as its folder is.
  - {<<: *code, name: c, quota: {test: 4 MiB, train: 64 MiB}}
  - {<<: *code, name: go, quota: {test: 4 MiB, train: 64 MiB}}
  - {<<: *code, name: java, quota: {test: 4 MiB, train: 64 MiB}}
  - {<<: *code, name: javascript, quota: {test: 4 MiB, train: 64 MiB}}
  - {<<: *code, name: rust, quota: {test: 4 MiB, train: 64 MiB}}
  - {<<: *code, name: markdown, quota: {test: 4 MiB, train: 64 MiB}}
  - {<<: *code, name: json, quota: {test: 0.5 MiB, train: 8 MiB}}
  - {<<: *code, name: yaml, quota: {test: 0.5 MiB, train: 8 MiB}}
  - name: chinese-markdown
    path: ${vars.chinese}
    text: code
    steps: [udfs/stack.py:NoNul]
    take: first
    quota: {test: 2 MiB, train: 32 MiB}
dedup: {kind: near, scope: held_out}   # train loses its near-copies of test files, and no other
shuffle: false
streams: per_source
export: [text]
