apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: inverted-index
spec:
  code:
    configMap: {name: examples, key: inverted_index.py}
  input:
    paths: [s3://data/books/]
  output:
    path: s3://data/inverted-index/
  reducers: 2
  storage:
    secretName: kubereduce-minio
