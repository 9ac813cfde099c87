apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: join
spec:
  code:
    configMap: {name: examples, key: join.py}
  input:
    paths:
      - {path: s3://data/shop/orders.parquet, format: parquet}
      - {path: s3://data/shop/customers.csv, format: csv}
  output:
    path: s3://data/joined/
    format: parquet
  reducers: 2
  storage:
    secretName: kubereduce-minio
