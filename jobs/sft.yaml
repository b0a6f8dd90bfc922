# yaml-language-server: $schema=job.schema.json
# Chats for supervised fine-tuning. See fine-tuning.md in tokenloom's manual.
vars:
  data: chats                        # a file, a folder, a glob or hf://datasets/OWNER/NAME
  model: Qwen/Qwen2.5-0.5B-Instruct  # whose tokenizer and chat template to use
  messages: messages                 # the column; ShareGPT's is conversations
  alpaca: false                      # true makes each chat of instruction, input and output
  seq_len: 4096

  from_columns:
    - {role: user, content: "{instruction}\n\n{input}"}
    - {role: assistant, content: "{output}"}
output: out/sft
tokenizer: ${vars.model}
sources:
  - name: chats
    path: ${vars.data}
    messages: ${tl.if:${vars.alpaca},${vars.from_columns},${vars.messages}}
dedup: exact
splits: {valid: 0.02}
pack:
  kind: best_fit
  seq_len: ${vars.seq_len}
