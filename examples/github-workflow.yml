name: Duplicates
on:
  schedule: [{ cron: "17 * * * *" }]
  workflow_dispatch:
  pull_request: { types: [opened] }
  issues: { types: [opened] }
permissions: { contents: read, issues: write, pull-requests: write }
concurrency: prdup-${{ github.event.number || github.event.issue.number }}
jobs:
  prdup:
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/prdup@COMMIT
        with: { post: false } # true, once you like what the job summaries say
