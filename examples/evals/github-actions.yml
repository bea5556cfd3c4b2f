# Copy this to .github/workflows/ in your agent's repository. docs/eval.md explains the gate.
name: Agent evals
on: pull_request

permissions:
  contents: read
  pull-requests: write

env:
  # Where Backstep's source is, and the commit to build.
  BACKSTEP_REPOSITORY: backstep-dev/backstep
  BACKSTEP_COMMIT: main

jobs:
  eval:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/checkout@v5
        with:
          repository: ${{ env.BACKSTEP_REPOSITORY }}
          ref: ${{ env.BACKSTEP_COMMIT }}
          path: .backstep-source
      - uses: actions/setup-go@v6
        with:
          go-version-file: .backstep-source/go.mod
          cache-dependency-path: .backstep-source/go.sum
      - run: go install ./cmd/backstep
        working-directory: .backstep-source
      - name: Keep the ClickHouse engine between jobs
        uses: actions/cache@v4
        with:
          path: ~/.cache/backstep
          key: backstep-engine-${{ runner.os }}-${{ hashFiles('.backstep-source/store/embedded/library.go') }}

      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt

      - name: Run the trials and decide the gate
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >
          backstep eval evals/tasks.yaml --trials 5 --baseline evals/baseline.json
          --markdown reports/eval.md --junit reports/eval.xml
          -- python agent.py

      - name: Show the report
        if: ${{ !cancelled() && hashFiles('reports/eval.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          cat reports/eval.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$PULL_REQUEST" --body-file reports/eval.md --edit-last --create-if-none
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: eval-reports
          path: reports
