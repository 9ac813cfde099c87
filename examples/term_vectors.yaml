apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: term-vectors
spec:
  code:
    configMap: {name: examples, key: term_vectors.py}
  input:
    paths: [s3://data/pages/]
    format: jsonl
  output:
    path: s3://data/term-vectors/
    format: jsonl
  reducers: 3
  storage:
    secretName: kubereduce-minio
