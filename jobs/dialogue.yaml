# yaml-language-server: $schema=job.schema.json
# Conversations in padded rows, by genre, with sampling weights. See tokenloom's jobs/README.md.
vars:
  data: dialogues                    # the tree of datasets, with metadata.csv and groups.json
  train: train.txt                   # a dataset is a folder with this file, or else with the next
  full: full.txt
  test: test.txt
  grouped: true                      # false makes each dataset a group
  checkpoint: null                   # a LitGPT checkpoint's folder, for the next two
  tokenizer: ${tl.if:${vars.checkpoint},${vars.checkpoint},gpt2}
  block_size: ${tl.json:${vars.lit_config},block_size,1024}
  at_turns: true                     # false cuts wherever a row ends
  variants: {spontaneous: 8, others: 1}   # the most variants of a conversation
  multiple_of: 8                     # a group's number of files is a multiple of this
  shares: {}                         # {en: 0.3, fr: 0.7}; equal if none is given
  penalties: {}                      # {EN/Hamlet: 2} halves that dataset's mass

  lit_config: ${tl.if:${vars.checkpoint},${vars.checkpoint}/lit_config.json,null}
  corpus:
    path: ${vars.data}
    train: ${vars.train}
    full: ${vars.full}
    test: ${vars.test}
    grouped: ${vars.grouped}
output: out/dialogue
parts: out/dialogue-parts
tokenizer:
  name: ${vars.tokenizer}
sources:
  - name: dialogue
    use: udfs/dialogue/source.py:Conversations
    parameters: ${vars.corpus}
    keep: [dataset, variant, piece]
    steps:
      - map: udfs/dialogue/text.py:normalise
      - {use: dedup, kind: near, scope: held_out}   # before variants hide that a test conversation is in train
      - map: udfs/dialogue/text.py:variants
        of_spontaneous: ${vars.variants.spontaneous}
        of_others: ${vars.variants.others}
      - use: udfs/dialogue/rows.py:Rows
        length: ${pack.seq_len}
        at_turns: ${vars.at_turns}
pack:
  kind: pad
  seq_len: ${tl.add:${vars.block_size},1}
  overflow: split
  min_tail: 11
export:
  - format: udfs/dialogue/export.py:Groups
    corpus: ${vars.corpus}
    checkpoint: ${vars.checkpoint}
    multiple_of: ${vars.multiple_of}
    shares: ${vars.shares}
    penalties: ${vars.penalties}
