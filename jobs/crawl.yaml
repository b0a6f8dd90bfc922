# yaml-language-server: $schema=job.schema.json
# FineWeb's recipe, from a crawl's WARC files to GPT-2's tokens. See tokenloom's jobs/README.md.
vars:
  data: warc             # a folder of WARC files: one crawl, since FineWeb deduplicates each by itself
output: out/crawl
tokenizer: gpt2
sources:
  - name: crawl
    path: ${vars.data}
    keep: [url, date, id]
steps:
  # FineWeb begins with this. Its lists are not ours to hand out; the manual says where they are.
  # - {use: block_urls, lists: blocklists}
  # FineWeb's extractor. A plain `extract` gives better text, in a tenth of the time.
  - {use: extract, library: trafilatura, favor: precision, comments: false}
  - {use: language, keep: en, min_score: 0.65}
  - use: gopher_repetition
  - use: gopher_quality
  - {use: c4, remove_unpunctuated_lines: false}
  - use: fineweb
  - {use: dedup, kind: near}   # FineWeb's own has verify: false, which also drops pages that differ
  - use: mask_addresses
