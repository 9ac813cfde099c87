{{- if .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kubereduce.globalName" . }}-view
  labels:
    {{- include "kubereduce.labels" (list . "user-roles") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [kubereduce.dev], resources: [mapreducejobs, mapreducejobs/status], verbs: [get, list, watch]}
---
# The status is the operator's ledger, so no user role may write it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kubereduce.globalName" . }}-edit
  labels:
    {{- include "kubereduce.labels" (list . "user-roles") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [kubereduce.dev], resources: [mapreducejobs], verbs: [create, update, patch, delete, deletecollection]}
{{- end }}
