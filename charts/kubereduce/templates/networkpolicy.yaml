{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "kubereduce.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "kubereduce.selector" (list . "operator") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: coordinator}]
      from:
        - podSelector:
            matchExpressions: [{key: kubereduce.dev/job-uid, operator: Exists}]
          {{- with .Values.watchNamespaces }}
          namespaceSelector:
            matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}]
          {{- else }}
          namespaceSelector: {}
          {{- end }}
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels: {{- include "kubereduce.selector" (list $ "test") | nindent 14 }}
      {{- end }}
{{- end }}
