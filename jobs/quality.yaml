# yaml-language-server: $schema=job.schema.json
# Score once, then select, repeat and mix, in the manner of Dolma 3. See quality.md in tokenloom's manual.
vars:
  web: web
  curated: curated
  model: quality.bin   # from `tokenloom train-classifier`
  label: like
  within: []           # columns to rank within, such as [topic]
  lowest: 0.4
  stable: 9B tokens
  anneal: 1B tokens

output: out/quality
parts: out/quality-parts
tokenizer: gpt2
sources:
  - name: web
    path: ${vars.web}
    steps:
      - {use: dedup, kind: near}
      - {use: classify, model: "${vars.model}", label: "${vars.label}"}
      - {use: rank, by: score, within: "${vars.within}"}
      - {use: condition, keep: "percentile >= ${vars.lowest}", reason: low_quality}
      - {use: repeat, by: percentile, times: {0.7: 2, 0.85: 4, 0.95: 7}}
  - name: curated
    path: ${vars.curated}
dedup: {kind: near, priority: [curated]}   # across both sources, so that valid has no near-copy in train
splits: {valid: 0.005}
streams: {valid: per_source}
phases:
  - {name: stable, budget: "${vars.stable}", weights: {web: 0.9, curated: 0.1}}
  - {name: anneal, budget: "${vars.anneal}", weights: {web: 0.5, curated: 0.5}}
pack: {seq_len: 2048}
