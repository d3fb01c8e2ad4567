name: Agent regression gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

# Set this secret to any long random text. Main's trials are then paid for once, and kept in a cache.
env:
  SPANGATE_KEY: ${{ secrets.SPANGATE_KEY }}
  # OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          if [ -f requirements.txt ]; then pip install -r requirements.txt
          elif grep -qs '^\[project\]' pyproject.toml; then pip install uv && uv pip install --system -r pyproject.toml; fi
          pip install SOURCE

      # Any pull request can read a cache, so it has no recordings.
      - name: Run main
        id: main
        if: github.event_name == 'push' && env.SPANGATE_KEY != ''
        run: |
          spangate run suite.yaml --agent agent:solve --trials 20 --no-record \
            --store "$RUNNER_TEMP/runs"
      - uses: actions/cache/save@v4
        if: steps.main.outcome == 'success'
        with:
          path: ${{ runner.temp }}/runs
          key: spangate-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/cache/restore@v4
        if: github.event_name == 'pull_request'
        with:
          path: ${{ runner.temp }}/runs
          key: spangate-latest
          restore-keys: spangate-

      # The target branch's agent is the baseline. Exit 2 is a warning; 3 and 4 fail the job.
      - name: Run and gate
        if: github.event_name == 'pull_request'
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" "origin/$GITHUB_BASE_REF"
          if [ ! -f "$RUNNER_TEMP/base/agent.py" ]; then
            exec spangate run suite.yaml --agent agent:solve --min-pass-rate 1
          fi
          spangate run suite.yaml --agent agent:solve \
            --against agent:solve --against-in "$RUNNER_TEMP/base" \
            ${SPANGATE_KEY:+--reuse-baseline 7d} --store "$RUNNER_TEMP/runs" \
            --output markdown > "$RUNNER_TEMP/verdict.md" || code=$?
          tee -a "$GITHUB_STEP_SUMMARY" < "$RUNNER_TEMP/verdict.md"
          case ${code:-0} in 0 | 2) ;; *) exit "$code" ;; esac
