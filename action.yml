name: spangate gate
description: Compare a candidate's trials with a baseline's, and fail the job if the agent got worse.
branding:
  icon: shield
  color: blue

inputs:
  agent:
    description: MODULE:FUNCTION, to run the suite on a pull request and on its target branch.
    default: ""
  reuse-baseline:
    description: With `agent`, an age such as 7d. Pushes then cache trials for pull requests to use.
    default: ""
  trials:
    description: How many trials of each case such a push runs.
    default: "20"
  baseline:
    description: Without `agent`, the baseline's results file, store, trace file, folder or glob.
    default: ""
  candidate:
    description: The same, for the candidate.
    default: ""
  suite:
    description: The suite to run, or to grade traces by.
    default: ""
  quarantine:
    description: The file of cases in quarantine.
    default: ""
  min-trials:
    description: Without `agent`, block if a case has fewer trials on either side (3 if left out).
    default: ""
  tolerance:
    description: The drop in pass rate that warns though it may be noise (0.02 if left out).
    default: ""
  max-cost-increase:
    description: The relative rise in cost that warns (0.20 if left out).
    default: ""
  allow-missing:
    description: Whether the candidate may lack cases that the baseline has.
    default: "false"
  fail-on-warn:
    description: Whether WARN fails the job, as BLOCK and bad input always do.
    default: "false"

outputs:
  verdict:
    description: PASS, WARN, BLOCK, or ERROR if the gate could not decide.
    value: ${{ steps.gate.outputs.verdict }}
  report:
    description: The path of the verdict as Markdown, to post on a pull request.
    value: ${{ steps.gate.outputs.report }}

runs:
  using: composite
  steps:
    # The job's own spangate comes first, since a suite may name rules in the job's code.
    - name: Install spangate unless the job has it
      shell: bash
      run: command -v spangate || python -m pip install --quiet "$GITHUB_ACTION_PATH"

    # Any pull request can read a cache, so it has no recordings.
    - name: Run this branch, as the baseline of later pull requests
      id: branch
      if: inputs.agent != '' && inputs.reuse-baseline != '' && github.base_ref == ''
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        SUITE: ${{ inputs.suite }}
        TRIALS: ${{ inputs.trials }}
      run: |
        : "${SPANGATE_KEY:?set it from a secret, or no other job can use these trials}"
        spangate run "$SUITE" --agent "$AGENT" --proxy --no-record --trials "$TRIALS" \
          --store "$RUNNER_TEMP/spangate-runs"
    - uses: actions/cache/save@v4
      if: steps.branch.outcome == 'success'
      with:
        path: ${{ runner.temp }}/spangate-runs
        key: spangate-${{ inputs.suite }}-${{ inputs.agent }}-${{ github.run_id }}-${{ github.run_attempt }}
    - uses: actions/cache/restore@v4
      if: inputs.agent != '' && inputs.reuse-baseline != '' && github.base_ref != ''
      with:
        path: ${{ runner.temp }}/spangate-runs
        key: spangate-latest
        restore-keys: spangate-${{ inputs.suite }}-${{ inputs.agent }}-

    - name: Gate
      id: gate
      if: inputs.agent == '' || inputs.reuse-baseline == '' || github.base_ref != ''
      shell: bash
      # Inputs travel as variables, so that none is ever read as shell code.
      env:
        AGENT: ${{ inputs.agent }}
        REUSE_BASELINE: ${{ inputs.reuse-baseline }}
        BASELINE: ${{ inputs.baseline }}
        CANDIDATE: ${{ inputs.candidate }}
        SUITE: ${{ inputs.suite }}
        QUARANTINE: ${{ inputs.quarantine }}
        MIN_TRIALS: ${{ inputs.min-trials }}
        TOLERANCE: ${{ inputs.tolerance }}
        MAX_COST_INCREASE: ${{ inputs.max-cost-increase }}
        ALLOW_MISSING: ${{ inputs.allow-missing }}
        FAIL_ON_WARN: ${{ inputs.fail-on-warn }}
      run: |
        if [[ -n $AGENT ]]; then
          base=$(mktemp -d "$RUNNER_TEMP/spangate.XXXXXX")
          git fetch --quiet origin "${GITHUB_BASE_REF:?the input agent needs a pull request}"
          git worktree add --quiet --detach "$base" FETCH_HEAD
          options=(run "$SUITE" --agent "$AGENT" --against "$AGENT" --against-in "$base")
          options+=(--proxy --no-record --store "$RUNNER_TEMP/spangate-runs")
          [[ -z $REUSE_BASELINE ]] || options+=(--reuse-baseline "$REUSE_BASELINE")
        else
          options=(gate --baseline "$BASELINE" --candidate "$CANDIDATE")
          [[ -z $SUITE ]] || options+=(--suite "$SUITE")
          [[ -z $MIN_TRIALS ]] || options+=(--min-trials "$MIN_TRIALS")
        fi
        [[ -z $QUARANTINE ]] || options+=(--quarantine "$QUARANTINE")
        [[ -z $TOLERANCE ]] || options+=(--tolerance "$TOLERANCE")
        [[ -z $MAX_COST_INCREASE ]] || options+=(--max-cost-increase "$MAX_COST_INCREASE")
        [[ $ALLOW_MISSING != [Tt][Rr][Uu][Ee] ]] || options+=(--allow-missing)

        report=$(mktemp -d "$RUNNER_TEMP/spangate.XXXXXX")/gate.md
        code=0
        spangate "${options[@]}" --output markdown > "$report" || code=$?
        tee -a "$GITHUB_STEP_SUMMARY" < "$report"

        case $code in
          0) verdict=PASS ;;
          2) verdict=WARN ;;
          4) verdict=BLOCK ;;
          *) verdict=ERROR ;;
        esac
        printf 'verdict=%s\nreport=%s\n' "$verdict" "$report" >> "$GITHUB_OUTPUT"

        if [[ $verdict == WARN && $FAIL_ON_WARN != [Tt][Rr][Uu][Ee] ]]; then
          echo "::warning title=spangate::The gate warns; the job summary says why."
          code=0
        fi
        exit "$code"
