# For .gitea/workflows/, or .forgejo/workflows/.
name: Duplicates
on:
  schedule: [{ cron: "17 * * * *" }]
  workflow_dispatch:
  pull_request_target: { types: [opened] } # it may write, so never add a step that checks out the branch
  issues: { types: [opened] }
jobs:
  prdup:
    runs-on: ubuntu-latest
    steps:
      - uses: https://HOST/OWNER/prdup@COMMIT
        with: { post: false } # true, once you like what the logs say
