# Copy this to .github/workflows/flotilla.yml in the fleet's repository. Then set two repository variables:
# FLOTILLA_SOURCE, the URL of Flotilla's repository, and FLOTILLA_COMMIT, the commit that your reconciler runs.
name: Flotilla plan
on: pull_request

permissions:
  contents: read
  pull-requests: write

# A slower, older run must not overwrite the comment.
concurrency:
  group: flotilla-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/cache@v4
        id: cache
        with:
          path: ~/.flotilla
          key: flotilla-${{ runner.os }}-${{ vars.FLOTILLA_COMMIT }}
      - name: Build Flotilla
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          SOURCE: ${{ vars.FLOTILLA_SOURCE }}
          COMMIT: ${{ vars.FLOTILLA_COMMIT }}
        run: |
          rustup update stable
          cargo +stable install --locked --root ~/.flotilla --git "$SOURCE" --rev "$COMMIT" flotilla
      # After the build, so that no file of the pull request can choose the compiler or its settings.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the merge base and the status branch
          persist-credentials: false # or the token would be in .git/config, beside the files that are rendered
      - name: Plan
        env:
          FLOTILLA_GIT_TOKEN: ${{ github.token }}
          FLOTILLA_FORGE_TOKEN: ${{ github.token }}
          # A fork's token cannot comment. Its plan is in the job's log.
          COMMENT: ${{ github.event.pull_request.head.repo.full_name == github.repository && '--comment' || '' }}
        run: ~/.flotilla/bin/flotilla plan ${COMMENT:+"$COMMENT"}
