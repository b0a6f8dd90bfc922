# yaml-language-server: $schema=job.schema.json
# Run it from this folder: tokenloom run job.yaml
vars:
  data: data               # your own: --set vars.data=PATH, a file, folder, glob or URL
output: out
tokenizer: bytes           # needs no download; for a real model, its name, such as gpt2
sources:
  - name: main
    path: ${vars.data}
    text: text             # the field that holds the text
    steps:
      - use: length        # a built-in step, with its parameters beside it
        min_words: 5
      - filter: steps.py:no_shouting   # one of your own
        most: 0.5
dedup: exact
splits: {valid: 0.1}       # the rest is train; on real data, far less will do
pack: {kind: concat, seq_len: 128}
# export: [bin]            # also write a trainer's own format
