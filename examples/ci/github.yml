# Copy to .github/workflows/. It expects spangate in requirements.txt, and a secret SPANGATE_KEY
# with any long random text, without which one job cannot use another's trials.
name: Agent regression gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  SPANGATE_KEY: ${{ secrets.SPANGATE_KEY }}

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
      - run: pip install -r requirements.txt

      # Main's trials are paid for once. Any pull request can read a cache, so it has no recordings.
      - name: Run main
        if: github.event_name == 'push'
        run: |
          : "${SPANGATE_KEY:?add it as a secret}"
          spangate run suite.yaml --agent agent:solve --proxy --no-record --trials 20 \
            --store "$RUNNER_TEMP/runs"
      - uses: actions/cache/save@v4
        if: github.event_name == 'push'
        with:
          path: ${{ runner.temp }}/runs
          key: spangate-${{ github.run_id }}-${{ github.run_attempt }}

      # A pull request takes the latest of those, and saves none.
      - uses: actions/cache/restore@v4
        if: github.event_name == 'pull_request'
        with:
          path: ${{ runner.temp }}/runs
          key: spangate-latest
          restore-keys: spangate-
      # Exit 2 is a warning. Bad input (3) and a block (4) fail the job.
      - name: Gate
        if: github.event_name == 'pull_request'
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" "origin/$GITHUB_BASE_REF"
          spangate run suite.yaml --agent agent:solve --proxy --no-record \
            --against agent:solve --against-in "$RUNNER_TEMP/base" --reuse-baseline 7d \
            --store "$RUNNER_TEMP/runs" --output markdown >> "$GITHUB_STEP_SUMMARY" || test $? -eq 2
