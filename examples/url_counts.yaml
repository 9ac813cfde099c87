apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: url-counts
spec:
  code:
    configMap: {name: examples, key: url_counts.py}
  input:
    paths: [s3://data/logs/*.gz]
  output:
    path: s3://data/url-counts/
    format: csv
    columns: [url, requests]
  reducers: 2
  storage:
    secretName: kubereduce-minio
