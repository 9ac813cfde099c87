{{- /* A template, since Helm never upgrades what is in crds/. It is kept, since deleting a CRD deletes every job. */}}
{{- if include "kubereduce.managesCrd" . }}
{{- $crd := .Files.Get "files/mapreducejobs.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}
