# yaml-language-server: $schema=job.schema.json
# Crawled pages, filtered, deduplicated and tokenized for GPT-2. See web.md in tokenloom's manual.
# This is not FineWeb's recipe, which crawl.yaml is.
vars:
  data: pages            # a folder of Parquet or JSON Lines
output: out/web
tokenizer: gpt2
sources:
  - name: web
    path: ${vars.data}
    steps:
      - use: gopher_repetition
      - use: gopher_quality
      - use: c4
      - use: fineweb
dedup: exact
