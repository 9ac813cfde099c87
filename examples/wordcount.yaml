apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: wordcount
spec:
  code:
    inline: |
      """Counts how often each word occurs."""

      import re

      WORD = re.compile(r"[A-Za-z]+")


      def mapper(offset, line):
          for word in WORD.findall(line):
              yield word, 1


      reducer = sum
  input:
    paths: [s3://data/books/]
  output:
    path: s3://data/counts/
  reducers: 3
  map:
    workers: 2
    resources: {requests: {cpu: 250m, memory: 512Mi}}
  reduce:
    workers: 2
    resources: {requests: {cpu: 250m, memory: 512Mi}}
  storage:
    secretName: kubereduce-minio
