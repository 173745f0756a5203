name: prdup
description: Report new pull requests and issues that have a likely duplicate, or comment on them.

inputs:
  post:
    description: Whether to comment. If false, the job summary says what it found.
    default: "false"
  issues:
    description: Whether to cover issues as well as pull requests.
    default: "true"
  token:
    description: The token that reads the repository and writes the comments.
    default: ${{ github.token }}

# No step runs in the workspace, which may hold a pull request's code, and no script holds an expression.
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.11"
        update-environment: false
    - name: Install prdup
      shell: bash
      working-directory: ${{ runner.temp }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib" # as setup-python would, for the whole job
        "$PYTHON" -I -m venv --clear prdup/venv
        prdup/venv/bin/python -I -m pip install --quiet --disable-pip-version-check --no-cache-dir "$SOURCE"
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PYTHONPATH: ""
        SOURCE: ${{ github.action_path }}
    # Only the records are cached. The search index is made from them, and the API gives new diffs.
    - uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/prdup/store/prdup.sqlite3
        key: prdup-store-
        restore-keys: prdup-store-
    - id: prdup
      name: Find duplicates
      shell: bash
      working-directory: ${{ runner.temp }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib"
        prdup/venv/bin/python -I -m indexer action --store prdup/store
      env:
        INPUT_POST: ${{ inputs.post }}
        INPUT_ISSUES: ${{ inputs.issues }}
        # Each goes only to the runner's own forge, if it is of that kind.
        GH_TOKEN: ${{ inputs.token }}
        GITEA_TOKEN: ${{ inputs.token }}
        PYTHON: ${{ steps.python.outputs.python-path }}
        PYTHONPATH: ""
        XDG_CACHE_HOME: ${{ runner.temp }}/prdup/cache
    # After a failure too, so that a first sync goes on from where it stopped.
    - if: ${{ !cancelled() && steps.prdup.outputs.cache-key != '' }}
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/prdup/store/prdup.sqlite3
        key: ${{ steps.prdup.outputs.cache-key }}
