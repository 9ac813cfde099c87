apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: reverse-links
spec:
  code:
    configMap: {name: examples, key: reverse_links.py}
  input:
    paths: [s3://data/pages/]
    format: jsonl
  output:
    path: s3://data/reverse-links/
    format: jsonl
  reducers: 2
  storage:
    secretName: kubereduce-minio
