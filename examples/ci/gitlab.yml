# Add to .gitlab-ci.yml. It expects spangate in requirements.txt, and a masked variable SPANGATE_KEY
# with any long random text, without which one job cannot use another's trials. Do not protect it.
.agent-trials:
  image: python:3.12
  # `|| exit 1` keeps another program's exit 2 from passing for the gate's warning.
  before_script:
    - pip install -r requirements.txt || exit 1
  cache:
    key: spangate
    paths: [runs]
    unprotect: true # or only protected branches could read it. Any branch can then write it too

# Main's trials are paid for once. Any branch can read the cache, so it has no recordings.
agent-main:
  extends: .agent-trials
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  cache:
    policy: push
  script:
    - ': "${SPANGATE_KEY:?add it as a variable}"'
    - spangate run suite.yaml --agent agent:solve --proxy --no-record --trials 20

agent-gate:
  extends: .agent-trials
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  cache:
    policy: pull
  script:
    - git fetch --depth 1 origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" || exit 1
    - base=$(mktemp -d) && git worktree add --detach "$base" FETCH_HEAD || exit 1
    - code=0
    - spangate run suite.yaml --agent agent:solve --proxy --no-record --against agent:solve
      --against-in "$base" --reuse-baseline 7d || code=$?
    # This runs no trial, and repeats the verdict as a test report.
    - test $code = 3 ||
      spangate run suite.yaml --resume --against-in "$base" --output junit > gate.xml || true
    - exit $code
  # Exit 2 is a warning. Bad input (3) and a block (4) fail the job.
  allow_failure:
    exit_codes: [2]
  artifacts:
    when: always
    reports:
      junit: gate.xml
