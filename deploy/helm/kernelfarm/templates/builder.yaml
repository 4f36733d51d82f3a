{{ include "kernelfarm.worker" (dict
  "root" .
  "component" "builder"
  "settings" .Values.builder
  "target" "builder"
  "command" "builder"
  "role" "builder"
  "options" (dict "slots" .Values.builder.slots)
  "jobs" `stage=~"building"`) }}
