# yaml-language-server: $schema=job.schema.json
# Infilling samples, made from the files of the job stack. See tokenloom's jobs/README.md.
vars:
  data: out/stack/export/text/train   # test samples come from the folder test beside it
output: out/infill
seed: 0
tokenizer: bytes
sources:
  - name: infilling
    use: udfs/infill.py:Infilling
    path: ${vars.data}
    seed: ${seed}
    quota: {test: 1 MiB, train: 8 MiB}
shuffle: false
streams: per_source
export: [text]
