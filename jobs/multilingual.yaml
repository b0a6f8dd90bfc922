# yaml-language-server: $schema=job.schema.json
# A crawl in any language, cleaned by FineWeb-2's rules. See cleaning.md in tokenloom's manual.
vars:
  data: warc             # a folder of WARC, WET or HTML files
  configs: configs       # a copy of the folder configs of github.com/huggingface/fineweb-2
  tokenizer: FacebookAI/xlm-roberta-base
output: out/multilingual
tokenizer: ${vars.tokenizer}
sources:
  - name: crawl
    path: ${vars.data}
    keep: [url, language]
steps:
  - use: extract
  - {use: language, stop_words: "${vars.configs}"}   # stop words correct the model where it is unsure
  - {use: fineweb2, configs: "${vars.configs}"}
  - {use: dedup, kind: near}
  - use: mask_addresses
