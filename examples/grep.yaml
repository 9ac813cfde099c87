apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: grep
spec:
  code:
    configMap: {name: examples, key: grep.py}
  input:
    paths: [s3://data/books/]
  output:
    path: s3://data/grep/
    format: text
  reducers: 0
  params:
    pattern: '\bclass(es)?\b'
  storage:
    secretName: kubereduce-minio
