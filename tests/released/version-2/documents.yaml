output: documents
sources:
  - {name: pages, path: records.jsonl, keep: [id], text: question}
  - {name: chats, path: records.jsonl, messages: chat}
  - {name: pairs, path: records.jsonl, prompt: question, completion: answer}
splits: {valid: 0.2}
shard_tokens: 400
