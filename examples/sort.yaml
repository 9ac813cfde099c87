apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: sort
spec:
  code:
    configMap: {name: examples, key: sort.py}
  input:
    paths: [s3://data/records/]
    format: fixed
    recordSize: 100
  output:
    path: s3://data/sorted/
    format: fixed
  reducers: 4
  totalOrder: true
  storage:
    secretName: kubereduce-minio
