apiVersion: v2
name: kubereduce
description: MapReduce for Python, as a Kubernetes operator
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [mapreduce, batch, operator, python]
