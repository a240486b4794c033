# For .gitlab-ci.yml. Set the CI/CD variable TAZZA_SOURCE to a git+https address of tazza, or to a wheel.
performance:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: 0
  script:
    - python -m venv /tmp/tazza && /tmp/tazza/bin/pip install --quiet "$TAZZA_SOURCE"
    - python -m pip install --quiet pytest pytest-benchmark . # what your own suite needs
    # The first is set for merged results and merge trains, where the second is too old.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    - /tmp/tazza/bin/tazza gate "$base" HEAD --python "$(command -v python)" --junit gate.xml --html gate.html
  artifacts:
    when: always
    paths: [gate.html]
    reports:
      junit: gate.xml
