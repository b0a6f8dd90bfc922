# yaml-language-server: $schema=job.schema.json
# Preference pairs, deduplicated and tokenized for TRL's DPOTrainer. See fine-tuning.md in tokenloom's manual.
vars:
  data: preferences      # a file or folder of records with `chosen` and `rejected`
  prompt: null           # the prompt's column, unless that is `prompt` or both sides begin with it
  model: HuggingFaceTB/SmolLM2-135M-Instruct
output: out/dpo
tokenizer: ${vars.model}
sources:
  - name: pairs
    path: ${vars.data}
    prompt: ${vars.prompt}
    chosen: chosen
    rejected: rejected
dedup: exact
splits: {valid: 0.02}
pack: {seq_len: 1024, overflow: drop}   # the most tokens of a prompt with either side
export: [parquet]
