# yaml-language-server: $schema=job.schema.json
# Crawled pages in English, filtered, deduplicated and tokenized for GPT-2. See cleaning.md in tokenloom's manual.
# The filters are FineWeb's. For its whole recipe see crawl.yaml, and for other languages multilingual.yaml.
vars:
  data: pages            # a folder of Parquet or JSON Lines
output: out/web
tokenizer: gpt2
sources:
  - name: web
    path: ${vars.data}
    steps:
      - {use: language, keep: en, min_score: 0.65}
      - use: gopher_repetition
      - use: gopher_quality
      - {use: c4, remove_unpunctuated_lines: false}
      - use: fineweb
dedup: exact
