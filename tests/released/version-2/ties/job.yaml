output: out
sources:
  - {name: pages, path: records.jsonl, keep: id}
steps:
  - {use: condition, keep: site > 2}
  - {use: cap, per: text, most: 2}
  - {use: dedup_spans, min_bytes: 30}
keep_dropped: false
