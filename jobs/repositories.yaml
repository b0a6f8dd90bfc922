# yaml-language-server: $schema=job.schema.json
# Whole repositories with fill-in-the-middle, in the manner of StarCoder2. See code.md in tokenloom's manual.
vars:
  data: repositories   # with a folder for each repository
output: out/repositories
tokenizer:
  name: gpt2           # or one from `tokenloom train-tokenizer`
  add: ["<fim_prefix>", "<fim_middle>", "<fim_suffix>", "<file_sep>"]
sources:
  - {name: code, path: "${vars.data}", format: text, stream: "{length}"}
on_error: skip         # binary files are counted and listed
steps:
  - {use: udfs/stack.py:CodeRules, language: any}   # no data, generated or minified files
  - mask_secrets
  - mask_addresses
  - {use: dedup, kind: near}
  - {use: fim, rate: 0.5, suffix_first: 0.5}
  - {use: join, by: folder, header: "<file_sep>{file}\n"}
  - count_tokens
  - {use: tier, by: tokens, bounds: {0: short, 32768: long}, column: length}
splits: {valid: 0.01}
