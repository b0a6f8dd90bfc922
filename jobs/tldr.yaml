# yaml-language-server: $schema=job.schema.json
# Reddit posts and their summaries, for RLHF. See tokenloom's jobs/README.md.
vars:
  data: hf://datasets/CarperAI/openai_summarize_tldr   # or a folder of train.jsonl and valid.jsonl, with prompt and label
  left_padded: false                 # true gives input_ids and attention_mask instead
  mindrecord: false                  # true needs the extra [mindrecord]
  prompt_length: 500                 # of prompt_ids; the other arrays have pack.seq_len

  on_hub: ${tl.starts:${vars.data},hf://}
  prompt_row:
    prompt_ids: {length: "${vars.prompt_length}", fill: 0}
output: out/tldr
tokenizer: gpt2
sources:
  - name: train
    path: ${vars.data}${tl.if:${vars.on_hub},'',/train.jsonl}
    hub_split: train
    split: train
    text: prompt
  - name: valid
    path: ${vars.data}${tl.if:${vars.on_hub},'',/valid.jsonl}
    hub_split: valid
    split: valid
    text: prompt
steps:
  - {use: dedup, kind: near, scope: held_out}   # a post of valid is not trained on, with any summary
  - map: udfs/tldr.py:summary_row
    length: ${pack.seq_len}
    prompt_length: ${vars.prompt_length}
    attention_mask: ${vars.left_padded}
shuffle: false
pack:
  kind: pad
  seq_len: 550
  side: ${tl.if:${vars.left_padded},left,right}
  arrays: ${tl.if:${vars.left_padded},{},${vars.prompt_row}}
export: ${tl.if:${vars.mindrecord},[mindrecord],[]}
