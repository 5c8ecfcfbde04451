# Add this job to .gitlab-ci.yml in the fleet's repository. Then set two CI/CD variables:
# FLOTILLA_IMAGE, the image that your reconciler runs;
# and FLOTILLA_FORGE_TOKEN (masked), a project access token with the Reporter role and the `api` scope.
flotilla-plan:
  # Not a cached binary: GitLab restores caches into the checkout, where a merge request can put a program of its own.
  image:
    name: $FLOTILLA_IMAGE
    entrypoint: [""]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  timeout: 30m
  variables:
    GIT_DEPTH: 0 # the merge base
  script:
    # The runner checks out as another user than the image's.
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
    - git fetch origin '+refs/heads/*:refs/remotes/origin/*'
    # The merge request could have made it a link to another file.
    - rm -rf .flotilla-quality.json
    - flotilla plan --comment --code-quality .flotilla-quality.json
  artifacts:
    when: always
    reports:
      codequality: .flotilla-quality.json
