apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: database
spec:
  code:
    configMap: {name: examples, key: database.py}
  input:
    format: custom
  output:
    path: s3://data/database/
    format: custom
  reducers: 2
  requirements: [pg8000>=1.31]
  params:
    host: postgres
    port: "5432"
    database: shop
    user: shop
    idsPerTask: "100000"
  podTemplate:
    spec:
      containers:
        - name: worker
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: password}
  storage:
    secretName: kubereduce-minio
