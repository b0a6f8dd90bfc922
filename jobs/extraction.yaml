# yaml-language-server: $schema=job.schema.json
# The training data extraction benchmark, cut out of the Pile. See tokenloom's jobs/README.md.
vars:
  data: pile                         # the folder of 00.jsonl to 29.jsonl
  split: val                         # train, val, test or rest
  index: ${vars.split}_dataset.csv   # the benchmark's list of spans
  md5: ${vars.published.${vars.split}}   # for an index of your own, give yours or null
  published:
    train: 6d85d7f2b48e34e6f96541a546a699bf
    val: 318d6f3d68dfd3497956a79678067c62
    test: ddcc8318f0cf1f857a6adcb18e6726b8
    rest: f81027fe935c2260ae34a82e0e8c5434
output: out/extraction-${vars.split}
tokenizer: {name: gpt2, eos: false, pad: <|endoftext|>, special: parse}
sources:
  - name: pile
    use: udfs/extraction.py:PileLines
    path: ${vars.data}
    index: ${vars.index}
    split: ${vars.split}
    keep: [example]
    steps:
      - map: udfs/extraction.py:cut_span
shuffle: false
pack: {kind: pad, seq_len: 200}
export:
  - format: npy
    md5: ${vars.md5}
    columns: {dataset: [0, 200], preprefix: [0, 100], prefix: [100, 150], suffix: [150, 200]}
