# yaml-language-server: $schema=job.schema.json
# Web pretraining data for GPT-2, as nanoGPT reads it. See tokenloom's jobs/README.md.
vars:
  data: hf://datasets/HuggingFaceFW/fineweb   # or a folder of Parquet or JSON Lines
output: out/fineweb
seed: 2357
tokenizer: gpt2
sources:
  - name: fineweb
    path: ${vars.data}
    config: sample-10BT
    text: text
splits: {valid: 0.0005}
dedup: {kind: near, scope: held_out}   # other crawls hold near-copies of valid's pages; train loses only those
export:
  - format: bin          # for nanoGPT: --set export.bin.names.valid=val
