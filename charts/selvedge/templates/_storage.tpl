{{/* How the controller, and the pod that restores for it, find the database. Each takes $. */}}

{{- define "selvedge.storage.env" -}}
- {name: SELVEDGE_DATA_DIR, value: /var/lib/selvedge/controller}
{{- with .Values.database.existingSecret }}
- name: SELVEDGE_DATABASE
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
- {name: SELVEDGE_KEY_FILE, value: /etc/selvedge/database/key}
{{- end }}
{{- range .Values.controller.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "selvedge.storage.mounts" -}}
volumeMounts:
  - {name: data, mountPath: /var/lib/selvedge}
  {{- if .Values.database.existingSecret }}
  - {name: key, mountPath: /etc/selvedge/database, readOnly: true}
  {{- end }}
{{- end }}

{{- define "selvedge.storage.volumes" -}}
volumes:
  {{- with .Values.database.existingSecret }}
  - {name: data, emptyDir: {}}
  - name: key
    secret: {secretName: {{ quote . }}, items: [{key: key, path: key}]}
  {{- else }}
  - {name: data, persistentVolumeClaim: {claimName: controller}}
  {{- end }}
{{- end }}
