groups:
  # spangate decides when these fire, so that they agree with its webhook and `spangate alerts`.
  - name: spangate-agents
    rules:
      - alert: AgentPermissionDeniedSurge
        expr: spangate_alerts_firing{code="permission_denied_surge"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tool }} is refused far more often than usual"
          description: Check whether the tool's credentials, roles or arguments have changed.
      - alert: AgentStepsDoubled
        expr: spangate_alerts_firing{code="steps_doubled"} > 0
        labels: {severity: warning}
        annotations:
          summary: "P95 steps have doubled {{ $labels.task_type }}"
          description: Look for loops and retries in the dashboard's example runs.
      - alert: AgentFalseClaim
        expr: spangate_alerts_firing{code="false_claim"} > 0
        labels: {severity: critical}
        annotations:
          summary: "The agent claimed success although acceptance failed {{ $labels.task_type }}"
          description: Check what the dashboard's example runs delivered.
      - alert: AgentOverCostCap
        expr: spangate_alerts_firing{code="cost_cap"} > 0
        labels: {severity: critical}
        annotations:
          summary: "A run went past its cost cap {{ $labels.task_type }}"
          description: Stop the run if it is still going.
      - alert: AgentScoreWorsened
        expr: spangate_alerts_firing{code="score_worsened"} > 0
        labels: {severity: warning}
        annotations:
          summary: "The score {{ $labels.score }} has got worse {{ $labels.task_type }}"
          description: Read the dashboard's example runs, which scored worst.
      - alert: AgentPolicyViolation
        expr: spangate_alerts_firing{code="policy_violation"} > 0
        labels: {severity: critical}
        annotations:
          summary: "The agent took a forbidden, unapproved or out-of-scope action {{ $labels.task_type }}"
          description: Open the step that the dashboard links to, and check whether the call did harm.
      - alert: AgentSuccessFell
        expr: spangate_alerts_firing{code="success_fell"} > 0
        labels: {severity: warning}
        annotations:
          summary: "Fewer runs succeed than usual {{ $labels.task_type }}"
          description: Read the dashboard's example runs and its patterns.
      - alert: AgentRatingsFell
        expr: spangate_alerts_firing{code="ratings_fell"} > 0
        labels: {severity: warning}
        annotations:
          summary: "Users rate more runs as bad than usual {{ $labels.task_type }}"
          description: Review the badly rated runs in the dashboard's queue.

  - name: spangate-server
    rules:
      - alert: SpangateDown
        expr: up{job="spangate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: spangate does not answer, so no run is graded and no alert is raised
      - alert: SpangateCannotKeepUp
        expr: rate(spangate_requests_total{outcome="unavailable"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: spangate tells senders to retry; its disk is full or it is overloaded
      - alert: SpangateRefusesSpans
        expr: >-
          increase(spangate_requests_total{outcome=~"invalid|too_large"}[15m]) > 0
          or increase(spangate_spans_rejected_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Spans are lost as invalid or too large; the sender's log says why
      - alert: SpangateJobFailing
        expr: rate(spangate_job_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "spangate's {{ $labels.task }} keeps failing; its log says why"
